import logging
from collections.abc import Collection
from typing import Any

from django.db.models import QuerySet

from django_tickwheel.engine.records import StoredCalendar
from django_tickwheel.engine.stores import CalendarStore
from django_tickwheel.errors import InvalidTask
from django_tickwheel.language import gettext_noop, in_english
from django_tickwheel.models import Calendar
from django_tickwheel.triggers import CalendarRules

logger = logging.getLogger("django_tickwheel")


class DatabaseCalendars(CalendarStore):
    def __init__(self, alias: str) -> None:
        super().__init__()
        self._alias = alias
        self._parsed: dict[str, tuple[tuple[str, str, str], CalendarRules]] = {}

    @property
    def _rows(self) -> "QuerySet[Any]":
        """A plain QuerySet: the model's own would send writes back through the editor."""
        return QuerySet(Calendar, using=self._alias)

    def stored(self, names: Collection[str] | None = None) -> list[StoredCalendar]:
        found = []
        rows = list(self._rows if names is None else self._rows.filter(name__in=names))
        for deleted in set(self._parsed.copy() if names is None else names) - {row.name for row in rows}:
            self._parsed.pop(deleted, None)
        for row in rows:
            try:
                with in_english():
                    found.append(StoredCalendar(self._rules(row), row.declared_in, row.fingerprints))
                self.unreadable.pop(row.name, None)
            except InvalidTask as error:  # Its tasks then wait, rather than run on excluded days.
                unreadable = gettext_noop("The calendar %(name)r cannot be read here.") % {"name": row.name}
                why = " ".join([unreadable, *error.messages])
                if self.unreadable.get(row.name) != why:
                    logger.error("%s", why)
                self.unreadable[row.name] = why
        return found

    def _rules(self, row: Calendar) -> CalendarRules:
        """The row's rules. Each batch of tasks asks for them, so a row is parsed only when it has changed."""
        texts = row.holidays, row.dates, row.windows
        known = self._parsed.get(row.name)
        if known is None or known[0] != texts:
            known = self._parsed[row.name] = texts, row.rules()
        return known[1]

    def lock(self, name: str) -> bool:
        return bool(self._by_id(name).select_for_update().values_list("id"))

    def insert(self, calendar: StoredCalendar) -> None:
        self._rows.bulk_create([Calendar(name=calendar.rules.name, **_values(calendar))])

    def update(self, calendar: StoredCalendar) -> None:
        self._by_id(calendar.rules.name).update(**_values(calendar))

    def _by_id(self, name: str) -> "QuerySet[Any]":
        """MySQL would lock a name before its row, or the gap if it is not there, and either can deadlock."""
        return self._rows.filter(id__in=list(self._rows.filter(name=name).values_list("id", flat=True)))


def _values(calendar: StoredCalendar) -> dict[str, Any]:
    texts = {part: "\n".join(getattr(calendar.rules, part)) for part in ("holidays", "dates", "windows")}
    return texts | {"declared_in": calendar.declared_in, "fingerprints": list(calendar.fingerprints)}
