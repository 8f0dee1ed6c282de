"""Questions about runs."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date, datetime, tzinfo
from typing import Any, Self

from django.db import models, router
from django.db.models import Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from django_tickwheel.engine.run import ALL_STATUSES, FAILURES, JOB, QUEUED, RUNNING
from django_tickwheel.instants import SECOND, to_datetime
from django_tickwheel.models.periods import past_moment
from django_tickwheel.models.retention import NothingPruned
from django_tickwheel.models.summary import DURATION, LATENESS, TIMED, Summary, aggregates
from django_tickwheel.models.time_sql import QUARTER_SECONDS, Quarter
from django_tickwheel.triggers import parse_zone


class RunQuerySet(models.QuerySet[Any]):
    def unfinished(self) -> Self:
        return self.filter(models.Q(status=RUNNING) | models.Q(status=QUEUED))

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
        return self._whole(start)._scheduled(scheduled_for__gte=start)

    def between(self, start: Any, end: Any) -> Self:
        """Runs scheduled from `start` up to, but not including, `end`."""
        start, end = past_moment(start), past_moment(end)
        return self._whole(start, end)._scheduled(scheduled_for__gte=start, scheduled_for__lt=end)

    def failures(self, since: Any = None) -> Self:
        """Attempts that failed, timed out or were lost, newest first. `since` goes by when they ended."""
        failures = self.filter(status__in=sorted(FAILURES)).order_by("-scheduled_for", "-id")
        if since is None:
            return failures
        start = past_moment(since)
        return failures._whole(start, ended_as=FAILURES).filter(finished_at__gte=start)

    def slowest(self, count: int = 10) -> Self:
        timed = self.filter(TIMED, started_at__isnull=False, finished_at__isnull=False)
        return timed.order_by(DURATION.desc(), "-id")[:count]

    def most_late(self, count: int = 10) -> Self:
        return self.filter(started_at__isnull=False).order_by(LATENESS.desc(), "-id")[:count]

    def summary(self) -> Summary:
        totals = aggregates()
        found = self._on_primary().aggregate(**totals)
        return Summary.of([found[name] for name in totals])

    def success_rate(self) -> float | None:
        """From 0 to 1, among the attempts that succeeded or failed. `None` if there are none."""
        counts = {name: aggregates()[f"summary_{name}"] for name in ("succeeded", "failed")}
        return Summary(**self._on_primary().aggregate(**counts)).success_rate

    def per_task(self) -> dict[str, Summary]:
        """By key, in order. Removed tasks are included, and jobs are not."""
        return self.exclude(origin=JOB)._by_column("task_key")

    def by_queue(self) -> dict[str, Summary]:
        return self._by_column("queue")

    def by_function(self) -> dict[str, Summary]:
        """By path, in order. A function's jobs and the runs of its tasks are counted together."""
        return self._by_column("function")

    def per_day(self, zone: tzinfo | str | None = None) -> dict[date, Summary]:
        """By the day of `scheduled_for` in that zone, or the current one. Days without runs are left out."""
        zone = parse_zone(zone) if isinstance(zone, str) else zone or timezone.get_current_timezone()
        days = defaultdict(list)
        for quarter, summary in self._summaries(Quarter("scheduled_for")).items():
            days[to_datetime(quarter * QUARTER_SECONDS * SECOND, zone).date()].append(summary)
        return {day: Summary.merged(days[day]) for day in sorted(days)}

    def _whole(self, start: datetime, end: datetime | None = None, ended_as: Collection[str] = ()) -> Self:
        task = self._hints.get("instance")  # type: ignore[attr-defined]  # It is set for `task.runs`.
        born = vars(task).get("created_at") if task else None
        return self.filter(NothingPruned(start, end, ended_as=ended_as, born=born))

    def _scheduled(self, **period: Any) -> Self:
        # Naming every status opens the indexes, which start with it. Running rows are in another one.
        others = sorted(ALL_STATUSES - {RUNNING})
        return self.filter(Q(status__in=others, **period) | Q(status=RUNNING, **period))

    def _by_column(self, name: str) -> dict[str, Summary]:
        return dict(sorted(self._summaries(models.F(name)).items()))

    def _summaries(self, group: Any) -> dict[Any, Summary]:
        totals = aggregates()
        rows = self._on_primary().order_by().values(summary_group=group).annotate(**totals)
        return {row[0]: Summary.of(row[1:]) for row in rows.values_list("summary_group", *totals)}

    def _on_primary(self) -> Self:
        """Unless `using()` has chosen a database."""
        return self.using(self._db or router.db_for_write(self.model))  # type: ignore[attr-defined]
