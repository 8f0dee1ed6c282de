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

    @property
    def typed_time(self) -> str:
        return self.match["time"] or self.match["clock"] or ""

    def time(self) -> str:
        """The time, such as "18:00" or "18:00:30". It is empty if there is none."""
        if not (text := self.typed_time):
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


def times_of_range(start: Spelling, end: Spelling, order: Order | None) -> tuple[str, str]:
    """The times of both ends. If only one has am or pm, as in "2:00-4:00 pm", the shorter range is meant."""
    times = [start.time(), end.time()]
    bare = [index for index, each in enumerate((start, end)) if "m" not in each.typed_time]
    if not all(times) or len(bare) != 1 or not 1 <= int(times[bare[0]][:2]) <= 12:
        return times[0], times[1]
    index = bare[0]
    other = times.copy()
    other[index] = f"{(int(times[index][:2]) + 12) % 24:02}{times[index][2:]}"
    one_day = not end.has_date or start.date(order) == end.date(order)
    meant = min(times, other, key=_length) if one_day else times
    # A leading zero suggests the 24-hour clock, and a range over several days gives no hint.
    padded = (start, end)[index].typed_time.startswith("0")
    if (padded and meant != times) or not (padded or one_day):
        raise ValueError(
            _("%(text)r has am or pm at only one end: write it at both.")
            % {"text": f"{start.match[0]}..{end.match[0]}"}
        )
    return meant[0], meant[1]


def _length(times: list[str]) -> int:
    """The minutes from one time to the next. Equal times are a whole day apart."""
    start, end = (int(each[:2]) * 60 + int(each[3:5]) for each in times)
    return (end - start) % (24 * 60) or 24 * 60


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
