"""Questions about runs."""

from datetime import date, datetime, tzinfo
from typing import Any, Self

from django.db import models, router
from django.db.models import Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from django_tickwheel.engine.run import FAILURES, JOB, QUEUED, RUNNING
from django_tickwheel.instants import to_datetime
from django_tickwheel.models.periods import is_whole_days, past_moment
from django_tickwheel.models.report import Grouping, tallies_of
from django_tickwheel.models.retention import NothingPruned
from django_tickwheel.models.summary import Summary
from django_tickwheel.models.tally import TIMED
from django_tickwheel.models.time_sql import DUE_AT, Elapsed, on_timeline
from django_tickwheel.triggers import parse_zone

_DURATION = Elapsed("started_at", "finished_at")
_LATENESS = Elapsed(DUE_AT, "started_at")


class RunQuerySet(models.QuerySet[Any]):
    def unfinished(self) -> Self:
        return self.filter(Q(status=RUNNING) | Q(status=QUEUED))

    def jobs(self) -> Self:
        """Runs that were enqueued. A removed task's runs have no task either, but are not among them."""
        return self.filter(origin=JOB)

    def attempts_of(self, run: Any) -> Self:
        """All attempts of a job or at an instant, in order. `run` is any one of them, or its id."""
        run_id = int(getattr(run, "id", run))
        its_first = Subquery(self.model._base_manager.filter(pk=run_id).values("first_attempt_id"))
        first = Coalesce(its_first, run_id, output_field=models.BigIntegerField())
        return self.filter(Q(pk=first) | Q(first_attempt_id=first)).order_by("attempt", "id")

    def since(self, when: Any) -> Self:
        """Runs scheduled for that moment or later. A duration means that long ago."""
        start = past_moment(when)
        checked = self._unless_pruned(start, in_days=(is_whole_days(when), False))
        return checked.filter(on_timeline(scheduled_for__gte=start))

    def between(self, start: Any, end: Any) -> Self:
        """Runs scheduled from `start` up to, but not including, `end`."""
        first, last = past_moment(start), past_moment(end)
        checked = self._unless_pruned(first, last, in_days=(is_whole_days(start), is_whole_days(end)))
        return checked.filter(on_timeline(scheduled_for__gte=first, scheduled_for__lt=last))

    def failures(self, since: Any = None) -> Self:
        """Attempts that failed, timed out or were lost, newest first. `since` goes by when they ended."""
        failures = self.filter(status__in=sorted(FAILURES)).order_by("-scheduled_for", "-id")
        if since is None:
            return failures
        start = past_moment(since)
        return failures._unless_pruned(start, ended_as=FAILURES).filter(finished_at__gte=start)

    def slowest(self, count: int = 10) -> Self:
        timed = self.filter(status__in=TIMED, started_at__isnull=False, finished_at__isnull=False)
        return timed.order_by(_DURATION.desc(), "-id")[:count]

    def most_late(self, count: int = 10) -> Self:
        return self.filter(started_at__isnull=False).order_by(_LATENESS.desc(), "-id")[:count]

    def summary(self) -> Summary:
        return self._summaries(None).get(None, Summary())

    def success_rate(self) -> float | None:
        """From 0 to 1, among the attempts that succeeded or failed. `None` if there are none."""
        return self.summary().success_rate

    def instant_success_rate(self) -> float | None:
        """The success rate of instants and jobs, each by its last attempt."""
        return self.summary().instant_success_rate

    def per_task(self) -> dict[str, Summary]:
        """A summary for each key, in order. Removed tasks are included, and jobs are not."""
        return self.exclude(origin=JOB)._summaries("task_key")

    def by_queue(self) -> dict[str, Summary]:
        return self._summaries("queue")

    def by_function(self) -> dict[str, Summary]:
        """A summary for each path, in order. A function's jobs and its tasks' runs are counted together."""
        return self._summaries("function")

    def per_day(self, zone: tzinfo | str | None = None) -> dict[date, Summary]:
        """By the day of `scheduled_for` in that zone, or the current one. Days without runs are left out."""
        local = parse_zone(zone) if isinstance(zone, str) else zone or timezone.get_current_timezone()
        return self._summaries(lambda instant: to_datetime(instant, local).date())

    def _unless_pruned(self, start: datetime, end: datetime | None = None, **options: Any) -> Self:
        task = self._hints.get("instance")  # type: ignore[attr-defined]  # It is set for `task.runs`.
        task_added = vars(task).get("created_at") if task else None  # A deferred field is not fetched.
        return self.filter(NothingPruned(start, end, task_added=task_added, **options))

    def _summaries(self, by: Grouping) -> dict[Any, Summary]:
        alias = self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]
        found = tallies_of(self.using(alias), by)
        return {group: Summary.of(found[group]) for group in sorted(found)}
