"""A recurrence rule in words."""

from collections.abc import Iterable, Iterator
from itertools import product

from django.contrib.humanize.templatetags.humanize import ordinal
from django.utils.dates import MONTHS, WEEKDAYS
from django.utils.text import get_text_list
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext

from django_tickwheel.language import in_english

from . import rrule_syntax
from .rrule_syntax import Rule, parse_rule

_EVERY = {
    "YEARLY": (gettext_lazy("Every year"), gettext_lazy("Every %d years")),
    "MONTHLY": (gettext_lazy("Every month"), gettext_lazy("Every %d months")),
    "WEEKLY": (gettext_lazy("Every week"), gettext_lazy("Every %d weeks")),
    "DAILY": (gettext_lazy("Every day"), gettext_lazy("Every %d days")),
    "HOURLY": (gettext_lazy("Every hour"), gettext_lazy("Every %d hours")),
    "MINUTELY": (gettext_lazy("Every minute"), gettext_lazy("Every %d minutes")),
    "SECONDLY": (gettext_lazy("Every second"), gettext_lazy("Every %d seconds")),
}


def describe_rrule(text: str) -> str:
    rule = parse_rule(text)
    each, several = _EVERY[rule.freq]
    every = str(each) if rule.interval == 1 else several % rule.interval
    if _counts_working_days(rule):
        days = _("on the %s working day") % _ordinals(rule.bysetpos)
        return ", ".join([every, days, *_times(rule), *_limits(rule._replace(bysetpos=()))])
    return ", ".join([every, *_days(rule), *_times(rule), *_limits(rule)])


def _counts_working_days(rule: Rule) -> bool:
    """With several times of day, BYSETPOS would count those too."""
    one_time = all(len(part) == 1 for part in (rule.byhour, rule.byminute, rule.bysecond))
    weekdays = rule.byday == tuple((0, day) for day in range(5))
    narrowed = rule.bymonth or rule.bymonthday
    return bool(rule.freq == "MONTHLY" and rule.bysetpos and weekdays and one_time and not narrowed)


def _days(rule: Rule) -> Iterator[str]:
    if rule.bymonth:
        yield pgettext("months", "in %s") % listed(MONTHS[month] for month in rule.bymonth)
    if rule.byweekno:
        yield _("in the %s week of the year") % _ordinals(rule.byweekno)
    if rule.byyearday:
        yield _("on the %s day of the year") % _ordinals(rule.byyearday)
    if rule.bymonthday:
        yield _("on the %s day of the month") % _ordinals(rule.bymonthday)
    if rule.byday:
        yield _("on %s") % listed(
            _("the %(nth)s %(weekday)s") % {"nth": _ordinal(nth), "weekday": WEEKDAYS[day]}
            if nth
            else WEEKDAYS[day]
            for nth, day in rule.byday
        )


def _times(rule: Rule) -> Iterator[str]:
    if 0 < len(rule.byhour) * len(rule.byminute) <= 6 and rule.bysecond in ((), (0,)):
        yield _("at %s") % listed(f"{h:02}:{m:02}" for h, m in product(rule.byhour, rule.byminute))
        return
    for phrase, values in (
        (_("in hour %s"), rule.byhour),
        (_("at minute %s"), rule.byminute),
        (_("at second %s"), rule.bysecond),
    ):
        if values:
            yield phrase % listed(values)


def _limits(rule: Rule) -> Iterator[str]:
    if rule.bysetpos:
        yield _("only the %s of these") % _ordinals(rule.bysetpos)
    if rule.wkst != "MO":
        yield _("with weeks starting on %s") % WEEKDAYS[rrule_syntax.WEEKDAYS.index(rule.wkst)]
    if rule.count:
        yield _("once") if rule.count == 1 else _("%d times") % rule.count
    if rule.until:
        until = rule.until_moment()
        shown = f"{until:%Y-%m-%d %H:%M %Z}".strip() if "T" in rule.until else until.date()
        yield _("until %(time)s") % {"time": shown}


def listed(items: Iterable[object]) -> str:
    return str(get_text_list([str(item) for item in items], _("and")))


def _ordinals(numbers: tuple[int, ...]) -> str:
    return listed(map(_ordinal, sorted(numbers, key=lambda number: (number < 0, number))))


def _ordinal(number: int) -> str:
    if number > 0:
        return _nth(number)
    return _("last") if number == -1 else _("%s last") % _nth(-number)


def _nth(number: int) -> str:
    """humanize has its translations only in a project that has installed it as an app."""
    if (words := pgettext("ordinal number", "%dth")) != "%dth":
        return words % number
    with in_english():
        return str(ordinal(number))
