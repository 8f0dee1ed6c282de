"""A function's return value as JSON text that every supported database accepts."""

import json
import reprlib

from django.core.serializers.json import DjangoJSONEncoder

from django_tickwheel.functions.limits import measure
from django_tickwheel.text import TEXT_LIMIT, storable

_WORTH_ENCODING = 16 * TEXT_LIMIT

_encode = DjangoJSONEncoder(allow_nan=False, ensure_ascii=False).encode
_brief = reprlib.Repr()
_brief.maxlevel = 3
_brief.maxlist = _brief.maxtuple = _brief.maxdict = _brief.maxset = 20
_brief.maxstring = _brief.maxother = 1000


def result_text(value: object) -> str:
    """JSON for the value itself where possible, and otherwise for a string that describes it."""
    if type(value) is bool or (type(value) is int and value.bit_length() < 64):
        return str(value).lower()
    try:
        if isinstance(value, str):
            return _as_string(value)
        measure(value, _WORTH_ENCODING)
        text = _encode(value)
        return text if "\\u0000" not in text and storable(text) == text else _as_string(text)
    except BaseException:
        return _as_string(f"Not stored as JSON: {_describe(value)}")


def _describe(value: object) -> str:
    try:
        return _brief.repr(value)
    except BaseException:
        return f"<{type(value).__name__}>"


def _as_string(text: str) -> str:
    limit = TEXT_LIMIT - 2
    while (
        size := len((quoted := json.dumps(storable(text, limit), ensure_ascii=False)).encode())
    ) > TEXT_LIMIT:
        limit = limit * TEXT_LIMIT // size - 16  # Escapes have made it longer.
    return quoted
