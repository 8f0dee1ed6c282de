"""Calendars that code declares."""

import sys
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.decorators import source_of
from django_tickwheel.triggers import CalendarRules, read_calendar

# Each calendar's name leads to its rules, and to where it is declared.
declared_calendars: dict[str, tuple[CalendarRules, str]] = {}


def register_calendar(name: str, *, holidays: Any = (), dates: Any = (), windows: Any = ()) -> str:
    """Declare a calendar that tasks can `exclude`, and return its name."""
    rules = read_calendar(name, holidays=holidays, dates=dates, windows=windows)
    known, source = declared_calendars.setdefault(rules.name, (rules, source_of(sys._getframe(1))))
    if known != rules:
        message = _("A different calendar named %(name)s is declared at %(source)s.")
        raise InvalidTask({"name": message % {"name": rules.name, "source": source}})
    return rules.name
