"""Finds dates and times in text, however they are commonly spelt, and writes them year first."""

import re
from typing import Literal, NamedTuple, TypeAlias

from django.utils.translation import gettext as _

from .cron_syntax import MONTH

Order: TypeAlias = Literal["day first", "month first"]

_MONTHS = {
    name[:length]: number for number, name in enumerate(MONTH.names.split(), 1) for length in (3, len(name))
} | {"sept": 9}
_MONTH = rf"(?<![^\W\d])(?:{'|'.join(sorted(_MONTHS, key=len, reverse=True))})(?![^\W\d])\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?(?![0-9:])"
_YEAR = r"[0-9]{4}(?![0-9])"
_DATE = rf"""
    (?P<year_first>[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}})
  | (?P<compact>[0-9]{{8}})
  | (?P<worded>
        {_YEAR}[- /]{_MONTH}[- /]{_DAY}
      | {_DAY}(?:\.\ ?|\ of\ |[- /])?{_MONTH}(?:(?:,\ ?|[- /])?{_YEAR})?
      | {_MONTH}[- /]?{_DAY}(?:(?:,\ ?|[- /]){_YEAR})?)
  | (?P<year_last>[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.]{_YEAR}
      | [0-9]{{1,2}}(?:/[0-9]{{1,2}}|\.[0-9]{{1,2}}(?=\.))(?![/.]?[0-9]))
  | (?P<yearly>[0-9]{{1,2}}-[0-9]{{1,2}})(?![0-9:]|\ ?{_MONTH})
"""
_TIME = r"(?:[0-9]{1,2}(?::[0-9]{2}){0,2}\ ?[ap]\.?m(?![a-y])\.?|[0-9]{1,2}(?::[0-9]{2}){1,2}(?:\.0+)?)"
_POINT = re.compile(
    rf"(?<![0-9:])(?:(?:{_DATE})(?:(?:t|,?\ (?:at\ )?)(?P<time>{_TIME}))?|(?P<clock>{_TIME}))(?![0-9])",
    re.VERBOSE,
)


class Spelling(NamedTuple):
    """A date, a time or both, found in text that is in lower case with single spaces."""

    match: re.Match[str]

    @property
    def has_date(self) -> bool:
        return not self.match["clock"]

    @property
    def has_year(self) -> bool:
        return bool(re.search("[0-9]{4}", self.match[0]))

    @property
    def worded(self) -> bool:
        return bool(self.match["worded"])

    @property
    def order(self) -> Order | None:
        """The order that this date proves, as 24/12/2027 does."""
        if not self.match["year_last"]:
            return None
        first, second = _numbers(self.match["year_last"])[:2]
        return "day first" if first > 12 >= second else "month first" if second > 12 >= first else None

    def time(self) -> str:
        """The time, such as "18:00" or "18:00:30". It is empty if there is none."""
        if not (text := self.match["time"] or self.match["clock"]):
            return ""
        hour, minute, second = [*_numbers(text), 0, 0][:3]
        if "m" in text:
            if not 1 <= hour <= 12:
                raise ValueError(_("%(text)r is not a time on the 12-hour clock.") % {"text": text})
            hour = hour % 12 + 12 * ("p" in text)
        return f"{hour:02}:{minute:02}" + (f":{second:02}" if second else "")

    def date(self, order: Order | None = None) -> str:
        """The date, such as "2027-12-24" or "12-24", or "". `order` is what the list's other dates prove."""
        if text := self.match["year_first"] or self.match["yearly"]:
            parts = _numbers(text)
        elif text := self.match["compact"]:
            return f"{text[:4]}-{text[4:6]}-{text[6:]}"
        elif text := self.match["worded"]:
            month = next(_MONTHS[word] for word in re.findall("[a-z]+", text) if word in _MONTHS)
            years = _numbers(" ".join(re.findall("[0-9]{4}", text)))
            parts = [*years, month, *_numbers(re.sub("[0-9]{4}", "", text))]
        elif text := self.match["year_last"]:
            first, second, *years = _numbers(text)
            order = self.order or order
            if order is None and first != second and max(first, second) <= 12:
                one, other = (_joined([*years, *pair]) for pair in ((second, first), (first, second)))
                raise ValueError(
                    _("%(text)r could be day or month first: write %(one)r or %(other)r.")
                    % {"text": text, "one": one, "other": other}
                )
            parts = [*years, second, first] if order == "day first" else [*years, first, second]
        else:
            return ""
        return _joined(parts)


def find_spellings(text: str) -> list[Spelling]:
    return [Spelling(match) for match in _POINT.finditer(text)]


def refuse_short_year(text: str) -> None:
    if found := re.search(
        rf"(?<![-/.0-9])[0-9]{{1,2}}([-/.])(?:[0-9]{{1,2}}|{_MONTH})\1[0-9]{{2}}(?![-/.0-9])", text
    ):
        raise ValueError(
            _("%(text)r could have its year first or last: write all four digits.") % {"text": found[0]}
        )


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", text)]


def _joined(parts: list[int]) -> str:
    return "-".join(f"{part:02}" for part in parts)
