"""SQL on the times of runs. It is exact and the same on every database, and needs no zone tables."""

from math import log
from typing import Any

from django.db import models
from django.db.models.functions import Coalesce

from django_tickwheel.engine.run import ALL_STATUSES, QUEUED, RUNNING
from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.models.histogram import PER_DECADE

QUARTER_SECONDS = 15 * 60
QUARTER: Micros = QUARTER_SECONDS * SECOND
_PER_LN = PER_DECADE / log(10)

DUE_AT = Coalesce("ready_at", "scheduled_for")  # A run's lateness is counted from this.
ENDED = sorted(ALL_STATUSES - {QUEUED, RUNNING})


def on_timeline(**conditions: Any) -> models.Q:
    """Conditions on `scheduled_for`, in the form that lets the database use an index for them.

    The indexes begin with the status, so it names every one. Running rows are in an index of their own.
    """
    others = sorted(ALL_STATUSES - {RUNNING})
    return models.Q(status__in=others, **conditions) | models.Q(status=RUNNING, **conditions)


class _PerVendor(models.Func):
    """Its arguments must be columns: they bring no parameters, so a template may use one twice.

    SQLite keeps text, and its date functions round to the millisecond, so they never see the fraction.
    """

    templates: dict[str, str]

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        columns = [compiler.compile(each)[0] for each in self.get_source_expressions()]
        return self.templates[connection.vendor].format(*columns), ()


class Elapsed(_PerVendor):
    """From the first instant to the second. Django's own subtraction calls Python for each SQLite row."""

    output_field = models.DurationField()
    templates = {
        "postgresql": "({1} - {0})",
        "mysql": "TIMESTAMPDIFF(MICROSECOND, {0}, {1})",
        "sqlite": "(CAST(round((julianday(substr({1}, 1, 19)) - julianday(substr({0}, 1, 19))) * 86400)"
        " AS INTEGER) * 1000000 + substr({1}, 21) - substr({0}, 21))",
    }


class ElapsedMicros(_PerVendor):
    output_field = models.BigIntegerField()
    templates = Elapsed.templates | {"postgresql": "(date_part('epoch', {1} - {0}) * 1000000)::bigint"}


class InMicros(_PerVendor):
    """An instant in microseconds since 1970."""

    output_field = models.BigIntegerField()
    templates = {
        "postgresql": "(extract(epoch from {0}) * 1000000)::bigint",
        "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0})",
        "sqlite": "(strftime('%%s', substr({0}, 1, 19)) * 1000000 + substr({0}, 21))",
    }


class Bucket(_PerVendor):
    """A span's bucket in a `Histogram`. Half a microsecond less keeps round spans off the buckets' edges."""

    output_field = models.IntegerField()
    templates = {
        "postgresql": f"ceil(ln(greatest({{0}}, 1)::float8 - 0.5) * {_PER_LN})::integer",
        "mysql": f"CEILING(LN(GREATEST({{0}}, 1) - 0.5) * {_PER_LN})",
        "sqlite": f"CAST(ln(max({{0}}, 1) - 0.5) * {_PER_LN} + 1 AS INTEGER)",
    }


class Quarter(_PerVendor):
    """Quarters of an hour since 1970. In every zone, a day is made of whole ones."""

    output_field = models.IntegerField()
    templates = {
        "postgresql": f"floor(date_part('epoch', {{0}}) / {QUARTER_SECONDS})::integer",
        "mysql": f"(TIMESTAMPDIFF(SECOND, '1970-01-01', {{0}}) DIV {QUARTER_SECONDS})",
        "sqlite": f"(strftime('%%s', substr({{0}}, 1, 19)) / {QUARTER_SECONDS})",
    }
