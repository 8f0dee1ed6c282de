"""A result's id is its first run's id with a signature. Sites put it in URLs, so nobody may guess it."""

import re
from hmac import compare_digest, digest

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.encoding import force_bytes


def result_id(run_id: int) -> str:
    """The id that `get_result` takes, for a first attempt."""
    return _signed(run_id, _keys()[0])


def run_id_in(given: object) -> int | None:
    """The run's id, or `None` if the signature is not ours."""
    text = str(given).strip().lower()
    match = re.fullmatch(r"([0-9]{1,18})-[0-9a-f]{24}", text)
    if match and any(compare_digest(text, _signed(int(match[1]), key)) for key in _keys()):
        return int(match[1])
    return None


def _signed(run_id: int, key: str | bytes) -> str:
    return f"{run_id}-{digest(force_bytes(key), f'tickwheel.result:{run_id}'.encode(), 'sha256')[:12].hex()}"


def _keys() -> list[str | bytes]:
    try:
        return [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    except ImproperlyConfigured:  # A script may enqueue tasks and have no key.
        return [""]
