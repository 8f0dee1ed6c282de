"""Questions about tasks."""

from datetime import datetime
from typing import Any, Self

from django.db import models, router
from django.db.models import Exists, Expression, OuterRef, Q, Subquery

from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.holds import read_holds
from django_tickwheel.engine.queues import held_queues, paced_queues
from django_tickwheel.engine.run import QUEUED, RUNNING, SENT, SUCCEEDED
from django_tickwheel.engine.task import ACTIVE, FINISHED, PAUSED, RETIRED
from django_tickwheel.instants import Micros, span_to_micros, to_datetime, to_micros
from django_tickwheel.models.node import Cluster, Node
from django_tickwheel.models.periods import past_moment
from django_tickwheel.models.retention import NothingPruned
from django_tickwheel.models.time_sql import ENDED
from django_tickwheel.triggers import parse_duration

# The admin and the metrics count these. A task that is paused or over can do nothing to recover.
FAILING = Q(state=ACTIVE, consecutive_failures__gt=0)
ALERTING = Q(state=ACTIVE, alerts__gt=0)
# With this many tasks past their time, reading the table is quicker than gathering their ids.
_OUTAGE = 10_000


class _Materialized(Subquery):
    """MySQL would otherwise run a union again for each row that it is compared with."""

    template = "(SELECT * FROM (%(subquery)s) ids)"

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        return Expression.resolve_expression(self, *args, **kwargs)


class TaskReports(models.QuerySet[Any]):
    def overdue(self, now: datetime | None = None) -> Self:
        """Tasks with an instant or a waiting run that nobody has served for `OVERDUE_AFTER`.

        A run that waits its turn under its queue's limit or rate is being served, and time on hold
        does not count.
        """
        since = (to_micros(now) if now else current_time()) - get_config().overdue_after
        tasks, runs = self.model._base_manager, self._runs
        busy = runs.filter(status=RUNNING, task__isnull=False).values("task")
        unstarted = runs.filter(status=QUEUED, task__isnull=False, claimable_at__lt=since).exclude(
            task__in=busy
        )
        paced, held = self._excused_queues(now, since)
        due = Q(due_at__lt=since) & ~Q(queue__in=held)
        # Parking a task clears its `due_at`, and blocks its queued runs.
        blocked = runs.filter(status=QUEUED, task__parked=True, ready_at__lt=to_datetime(since)).values(
            "task"
        )
        parked = Q(parked=True) & (Q(next_at__lt=since) | Q(pk__in=blocked) & ~Q(state=PAUSED))
        waiting = unstarted.exclude(queue__in=[*paced, *held]).values("task")
        if tasks.using(self._alias).filter(due).order_by("due_at")[_OUTAGE:].exists():
            return self.filter(due | parked | Q(pk__in=waiting))  # A query with a limit can then stop early.
        # Each part has an index of its own, which one condition with OR could not use.
        ids = tasks.filter(due).values("pk").union(tasks.filter(parked).values("pk"), waiting, all=True)
        return self.filter(pk__in=_Materialized(ids))

    def ahead_of_clock(self, now: datetime | None = None) -> Self:
        """Tasks that wait for a time which a wrong clock took for the present.

        A one-off that ran early is not among them, as it is done.
        """
        future = (to_micros(now) if now else current_time()) + get_config().overdue_after
        # PostgreSQL would price a subquery for each task so high that it spent 200 ms on compiling it.
        early = {"task__isnull": False, "started_at__isnull": False, "scheduled_for__gt": to_datetime(future)}
        runs = self._runs.filter(Q(status__in=ENDED, **early) | Q(status=RUNNING, **early))
        ran = Q(pk__in=runs.values("task"))
        ahead = self.filter(Q(served_at__gt=future) | Q(anchor__gt=future)).exclude(state=RETIRED)
        return ahead.exclude(Q(trigger="date") & (ran | Q(state=FINISHED, served_at__lte=future)))

    def failing(self, at_least: int = 1) -> Self:
        """Tasks whose latest instants failed, the longest streak first."""
        return self.filter(consecutive_failures__gte=at_least).order_by("-consecutive_failures", "id")

    def alerting(self) -> Self:
        """Tasks that have been announced as critical or overdue, and have not recovered."""
        return self.filter(alerts__gt=0)

    def due_within(self, span: Any) -> Self:
        """Tasks whose next instant, with its jitter, is at most that far away, the soonest first."""
        until = current_time() + span_to_micros(parse_duration(span))
        return self.filter(due_at__lte=until).order_by("due_at", "id")

    def without_success(self, since: Any) -> Self:
        """Active tasks that existed then, and have had no run succeed or be sent since."""
        moment = past_moment(since)
        succeeded = Exists(
            self._runs.filter(task=OuterRef("pk"), status__in=[SUCCEEDED, SENT], finished_at__gte=moment)
        )
        found = self.filter(~succeeded, state=ACTIVE, created_at__lte=moment)
        return found.filter(NothingPruned(moment, ended_as=[SUCCEEDED, SENT], doubtful=found))

    def _excused_queues(self, now: datetime | None, since: Micros) -> tuple[list[str], list[str]]:
        """The queues that have a limit or a rate, and the queues that have been on hold since then."""
        alias = self._alias
        limits, holds = Cluster.objects.using(alias).values_list("queue_limits", "holds").first() or ({}, {})
        served = Node.objects.using(alias).live(now).values_list("queues", flat=True)
        config = get_config()
        return paced_queues(config, limits or {}, served), held_queues(config, read_holds(holds), since)

    @property
    def _alias(self) -> str:
        return self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]

    @property
    def _runs(self) -> Any:
        """`TaskRun` cannot be imported here, as its module imports this one."""
        return self.model._meta.get_field("runs").related_model._base_manager
