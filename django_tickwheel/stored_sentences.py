"""Translates what was stored in English, such as a run's reason, when it is shown.

Each sentence is matched against the English messages of a shipped catalog, which gives back the values of
its placeholders. A sentence that matches none, such as a function's own, stays as it is.
"""

import re
from functools import cache
from gettext import GNUTranslations
from importlib.resources import files

from django.utils.translation import gettext

_PLACEHOLDER = re.compile(r"%\((\w+)\)([sdr])")
_VALUES = {"s": r".{1,300}?", "d": r"-?\d+", "r": r"""'.{0,300}?'|".{0,300}?"|\S+?"""}
_UP_TO_A_BREAK = re.compile(r".*?(?:[.:?]\s+|$)", re.DOTALL)
_FEWEST_WORDS = 3  # A shorter message, such as "Paused %(when)s.", would match the words of others.
_LONGEST = 2000  # Matching longer text would be slow, and it is most likely a function's own.


def translated(text: str) -> str:
    if len(text) > _LONGEST:
        return text
    if text in _messages():
        return gettext(text)
    parts = []
    while text:
        words, length = _first_sentence(text)
        rest = text[length:].lstrip()
        parts += [words, text[length : len(text) - len(rest)]]
        text = rest
    return "".join(parts)


def _first_sentence(text: str) -> tuple[str, int]:
    """The translation of the first sentence of `text`, and the length of the original."""
    for start, message in _sentences():
        if text.startswith(start) and (found := _pattern(message).match(text)):
            return _filled(gettext(message), found), found.end()
    unknown = _UP_TO_A_BREAK.findall(text)[0]
    return unknown, len(unknown)


def _filled(words: str, found: re.Match[str]) -> str:
    """Put the values back in. A value of several words may be a sentence, and is translated too."""
    values = {name: translated(value) if " " in value else value for name, value in found.groupdict().items()}
    return _PLACEHOLDER.sub(lambda place: values.get(place[1], place[0]), words)


@cache
def _messages() -> frozenset[str]:
    """Every English message. Each shipped catalog is complete, so any one of them has them all."""
    with files(__package__).joinpath("locale/de/LC_MESSAGES/django.mo").open("rb") as file:
        catalog = GNUTranslations(file)._catalog  # type: ignore[attr-defined]
    return frozenset(message for message in catalog if message and isinstance(message, str))


@cache
def _sentences() -> list[tuple[str, str]]:
    """Each message, paired with its text up to the first placeholder. The most specific come first."""
    own_text = {message: _PLACEHOLDER.sub("", message) for message in sorted(_messages())}
    long_enough = [each for each, text in own_text.items() if len(re.findall(r"\w+", text)) >= _FEWEST_WORDS]
    long_enough.sort(key=lambda message: -len(own_text[message]))
    return [(_PLACEHOLDER.split(message)[0], message) for message in long_enough]


@cache
def _pattern(message: str) -> re.Pattern[str]:
    first, *rest = _PLACEHOLDER.split(message)
    pattern, seen = re.escape(first), set()
    for name, kind, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        pattern += (f"(?P={name})" if name in seen else f"(?P<{name}>{_VALUES[kind]})") + re.escape(after)
        seen.add(name)
    return re.compile(pattern + (r"(?=\s|$)" if message.endswith((".", "?")) else "$"))
