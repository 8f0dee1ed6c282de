"""With `USE_TZ = False`, Django takes a column to be in local time. An `InstantField` is in UTC."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import models

_START, _END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2000, 2100))
_STEP = 7 * 24 * 3600


class LocalTime(models.Func):
    """The time in `TIME_ZONE`. It brings the zone's offsets, since MariaDB has none by default."""

    output_field = models.DateTimeField()
    template = "%(expressions)s"  # PostgreSQL converts it by itself.

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        shifted = (
            f"datetime(substr(%(expressions)s, 1, 19), ({_offset_sql(settings.TIME_ZONE)}) || ' seconds')"
        )
        return self._as(compiler, f"({shifted} || substr(%(expressions)s, 20))")

    def as_mysql(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self._as(compiler, f"TIMESTAMPADD(SECOND, {_offset_sql(settings.TIME_ZONE)}, %(expressions)s)")

    def _as(self, compiler: Any, template: str) -> Any:
        sql, params = compiler.compile(self.get_source_expressions()[0])
        return template % {"expressions": sql}, tuple(params) * template.count("%(expressions)s")


@cache
def _offset_sql(name: str) -> str:
    """The zone's offset in seconds, at a time in this century."""
    offset_at, cases = partial(_offset_at, ZoneInfo(name)), []
    for start in range(_START, _END, _STEP):
        if (offset := offset_at(start)) != offset_at(start + _STEP):
            seconds = range(start, start + _STEP + 1)
            change = seconds[bisect_left(seconds, True, key=lambda second: offset_at(second) != offset)]
            moment = datetime.fromtimestamp(change, UTC)
            cases.append(f"WHEN %(expressions)s < '{moment:%Y-%m-%d %H:%M:%S}' THEN {offset}")
    return f"CASE {' '.join(cases)} ELSE {offset_at(_END)} END" if cases else str(offset_at(_END))


def _offset_at(zone: ZoneInfo, second: int) -> int:
    return int((datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds())
