"""Cron text to plain numbers, refusing what never fires and what other crons read differently."""

import re
from typing import NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAY_NAMES = "sunday monday tuesday wednesday thursday friday saturday"


class Fields(NamedTuple):
    """The seven-field form, with "?" written as "*"."""

    second: str
    minute: str
    hour: str
    day: str
    month: str
    weekday: str
    year: str


class Field(NamedTuple):
    label: str | Promise
    low: int
    high: int
    names: str = ""

    def values(self, text: str) -> list[int]:
        return sorted({value for term in text.split(",") for value in self.expand(term)})

    def expand(self, term: str) -> list[int]:
        span, stepped, step_text = term.partition("/")
        step = self._step(term, step_text) if stepped else 1
        if span == "*":
            return list(range(self.low, self.high + 1, step))
        start, ranged, end = span.partition("-")
        first = self.number(start, term)
        last = self.number(end, term) if ranged else self.high if stepped else first
        if stepped and not ranged and self is WEEKDAY:
            raise self.refusal(term, _("crons disagree on where it ends; give a range or list the days"))
        if first <= last:
            return list(range(first, last + 1, step))
        if stepped:
            raise self.refusal(term, _("crons disagree on a step in a range that wraps; list the values"))
        if self is YEAR:
            raise self.refusal(term, _("the range runs backwards"))
        return [*range(first, self.high + 1), *range(self.low, last + 1)]

    def number(self, text: str, term: str) -> int:
        if re.fullmatch("[0-9]+", text):
            if self.low <= int(text) <= self.high:
                return int(text)
            raise self.refusal(term, _("it must be from %(low)s to %(high)s") % self._asdict())
        for value, name in enumerate(self.names.split(), self.low):
            if len(text) >= 3 and name.startswith(text):
                return value
        if re.match(r"[hr]($|\()", text):
            raise self.refusal(
                term, _("H and R are not supported; use a random delay (jitter) to spread the load")
            )
        if not text:
            raise self.refusal(term, _("a value is missing"))
        raise self.refusal(term, _("it is not a number or name that this field takes"))

    def _step(self, term: str, text: str) -> int:
        if not re.fullmatch("[0-9]+", text) or not int(text):
            raise self.refusal(term, _("a step must be a whole number of at least 1"))
        # "*/60" is every 60 minutes in any cron, but "*/90" is not every 90.
        if int(text) > self.high + (self in (SECOND, MINUTE, HOUR)):
            raise self.refusal(
                term, _("the step exceeds the field's maximum of %(high)s; use an interval") % self._asdict()
            )
        return int(text)

    def refusal(self, term: str, reason: str) -> ValueError:
        return ValueError(
            _("Cannot use %(term)r as the %(field)s: %(reason)s.")
            % {"term": term, "field": self.label, "reason": reason}
        )


SECOND = Field(gettext_lazy("second"), 0, 59)
MINUTE = Field(gettext_lazy("minute"), 0, 59)
HOUR = Field(gettext_lazy("hour"), 0, 23)
DAY = Field(gettext_lazy("day of the month"), 1, 31)
MONTH = Field(gettext_lazy("month"), 1, 12, _MONTH_NAMES)
WEEKDAY = Field(gettext_lazy("weekday"), 0, 7, _WEEKDAY_NAMES)
YEAR = Field(gettext_lazy("year"), 1970, 2199)


def split_fields(text: str) -> Fields:
    """`text` is in lower case with single spaces."""
    _refuse_command(text.split())
    if text.startswith("@reboot"):
        raise ValueError(_("@reboot is not a time. Add a one-off task when the site starts instead."))
    if text.startswith("@") and text not in MACROS:
        raise ValueError(
            _("%(text)r is not one of %(macros)s.") % {"text": text, "macros": ", ".join(MACROS)}
        )
    parts = MACROS.get(text, text).split()
    if not 5 <= len(parts) <= 7:
        raise ValueError(
            _(
                "A cron expression has 5 fields (minute hour day month weekday), 6 with seconds first "
                "or 7 with the year last. This has %(count)s."
            )
            % {"count": len(parts)}
        )
    # Amazon's six fields end with the year, and have a `?` where ours have the hour or the month.
    if len(parts) == 6 and (re.match("[0-9]{4}", parts[5]) or "?" in (parts[2], parts[4])):
        raise ValueError(
            _("Six fields start with seconds, so the last cannot be a year. Use seven: '0 %(text)s'.")
            % {"text": text}
        )
    if len(parts) == 5:
        parts.insert(0, "0")
    elif parts[3] == "?" and re.search("(^|[,-])[0-9]", parts[5]):
        raise ValueError(
            _("'?' suggests Quartz, where weekday 1 is Sunday, but here 1 is Monday. Use names, such as MON.")
        )
    second, minute, hour, day, month, weekday, year = [*parts, "*"][:7]
    day, weekday = ("*" if part == "?" else part for part in (day, weekday))
    if "*" not in (day, weekday) and "*" in day + weekday:
        raise ValueError(
            _(
                "Crons disagree on whether %(day)r and %(weekday)r must both match or either may. "
                "For either, write a range in place of '*', such as 1-31/2."
            )
            % {"day": day, "weekday": weekday}
        )
    return Fields(second, minute, hour, day, month, weekday, year)


def _refuse_command(parts: list[str]) -> None:
    """If a crontab line's command were dropped in silence, someone would believe that it runs."""
    count = 1 if parts and parts[0] in MACROS else 5
    field_like = r"([-0-9*?,#l]|(?<!^)/|(sun|mon|tue|wed|thu|fri|sat)[a-z]*+)+"
    if len(parts) > count and (count == 1 or not re.fullmatch(field_like, parts[count])):
        raise ValueError(
            _(
                "%(rest)r is not a weekday, and looks like a crontab line's command. A task runs only its "
                "function, so give the schedule without the command: %(fields)r."
            )
            % {"rest": " ".join(parts[count:]), "fields": " ".join(parts[:count])}
        )
