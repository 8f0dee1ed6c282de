"""Bounds on values that are stored as JSON, checked in time proportional to the bound."""

import json
import math
from collections import deque
from collections.abc import Iterator
from itertools import chain

from django.utils.translation import gettext as _

MAX_ARGUMENT_BYTES = 256 * 1024
MAX_DEPTH = 32  # The innermost value counts as a level, as it does for MariaDB's JSON_VALID.

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Refused(ValueError):
    """One value cannot be stored, and the message says why."""


class TooLarge(Refused):
    """A value is over its budget. The caller, which knows the limit, words the message."""


def measure(value: object, budget: int, depth: int = 1) -> int:
    """A lower bound on the size of `value` as JSON. Refuses what no database would store."""
    size = 1
    if isinstance(value, str):
        size += len(value)
        if size <= budget and ("\0" in value or not (value.isascii() or _is_unicode(value))):
            raise Refused(_("Text cannot contain NUL characters or lone surrogates."))
    elif isinstance(value, int):
        if value.bit_length() > 13_000:  # Python reads back no more than 4,300 digits.
            raise Refused(_("This number has too many digits. Pass it as text."))
        size += value.bit_length() // 4
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise Refused(_("NaN and infinity cannot be stored."))
    elif isinstance(value, (list, dict, tuple, set, frozenset, range, deque)):
        if depth >= MAX_DEPTH:
            raise Refused(_("Values can be nested at most %(limit)d levels deep.") % {"limit": MAX_DEPTH})
        for item in chain(value, value.values()) if isinstance(value, dict) else value:
            size += measure(item, budget - size, depth + 1)
    elif value is not None and isinstance(value, Iterator):
        raise Refused(_("An iterator cannot be stored. Pass a list."))
    if size > budget:
        raise TooLarge
    return size


def json_text(value: object) -> str:
    """Plain JSON that every database stores and gives back as it was. Raises `Refused`."""
    try:
        measure(value, MAX_ARGUMENT_BYTES)
        _refuse_other_keys(value)
        text = compact_json(value)
        if len(text.encode()) > MAX_ARGUMENT_BYTES:
            raise TooLarge
        return text
    except TooLarge:
        raise Refused(
            _("The limit is %(limit)d kB of JSON.") % {"limit": MAX_ARGUMENT_BYTES // 1024}
        ) from None
    except TypeError as error:
        raise Refused(_("%(error)s. Convert it to text or a number.") % {"error": error}) from None


def _refuse_other_keys(value: object) -> None:
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise Refused(_("A dict's keys must be text, or they would not come back the same from JSON."))
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_other_keys(item)


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
