"""What outlives the runs. Each run is either in the summaries or in a range of uncounted ids, never both."""

from bisect import bisect_right

from django.db import models

from django_tickwheel.conf import DAY
from django_tickwheel.models.fields import KeyField, LooseForeignKey
from django_tickwheel.models.time_sql import QUARTER

LAST_ID = 2**63 - 1

# The summaries come in four levels, each of which has every counted run once.
BY_QUARTER, BY_FUNCTION, BY_TASK, EVER = range(4)
OVER_TIME = (BY_QUARTER, BY_FUNCTION, BY_TASK)
# A level tells runs apart by these columns, and by their status.
COLUMNS = {
    BY_QUARTER: ("origin",),
    BY_FUNCTION: ("origin", "function", "queue"),
    BY_TASK: ("origin", "function", "queue", "task_key", "task_id"),
    EVER: ("function",),
}
# A row for each day of 100,000 daily tasks would take more room than their runs.
DAYS_PER_TASK_ROW = 14
# No row of a level spans more time than this, even if `TIME_ZONE` has changed.
LONGEST = {BY_QUARTER: QUARTER, BY_FUNCTION: 3 * DAY, BY_TASK: (DAYS_PER_TASK_ROW + 2) * DAY}


class RunSummary(models.Model):
    """The `Tally` of similar runs in a quarter of an hour, a day, two weeks or all time. Reports read it."""

    level = models.SmallIntegerField()
    task = LooseForeignKey(
        "tickwheel.PeriodicTask",
        related_name="+",
        null=True,
        on_delete=models.DO_NOTHING,
        db_constraint=False,
        db_index=False,
    )
    task_key = KeyField(max_length=200, blank=True)
    function = KeyField(max_length=255, blank=True)
    queue = KeyField(max_length=100, blank=True)
    origin = models.CharField(max_length=10, blank=True)
    status = models.CharField(max_length=10)

    runs = models.BigIntegerField()
    instants = models.BigIntegerField()
    retried = models.BigIntegerField()
    started = models.BigIntegerField()
    timed = models.BigIntegerField()
    total_duration = models.BigIntegerField()
    total_lateness = models.BigIntegerField()
    max_duration = models.BigIntegerField()
    max_lateness = models.BigIntegerField()
    last_finished = models.BigIntegerField()
    last_scheduled = models.BigIntegerField()
    first_scheduled = models.BigIntegerField()
    durations = models.TextField(blank=True)
    latenesses = models.TextField(blank=True)
    days = models.TextField(blank=True)  # A task's row of several days has a tally for each, in JSON.

    class Meta:
        default_permissions = ()
        indexes = [
            # Reports on a period, and pruning.
            models.Index(fields=["level", "first_scheduled"], name="tickwheel_summary_timeline"),
            # Counting, and reports on `task.runs`.
            models.Index(fields=["task", "level", "first_scheduled"], name="tickwheel_summary_task"),
            # Reports on one key.
            models.Index(fields=["task_key", "level", "first_scheduled"], name="tickwheel_summary_key"),
        ]

    def __str__(self) -> str:
        return f"{self.runs} {self.status}"


class UncountedRuns(models.Model):
    """A range of ids whose runs may still change or appear. The last range has no end."""

    first_id = models.BigIntegerField(primary_key=True)
    last_id = models.BigIntegerField()
    look_at = models.BigIntegerField(default=0)  # Looking again is of little use before this.
    lost = models.BooleanField(default=False)  # The level `EVER` has counted these runs as lost already.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.first_id} to {self.last_id}"


class UncountedIds:
    """The uncounted ranges, read once. Before counting has begun there are none, and no id is counted."""

    def __init__(self, alias: str) -> None:
        ranges = UncountedRuns.objects.using(alias).order_by("first_id").values_list("first_id", "last_id")
        self._edges = [edge for first, last in ranges for edge in (first, last + 1)]

    def __contains__(self, run_id: int) -> bool:
        return not self._edges or bisect_right(self._edges, run_id) % 2 == 1
