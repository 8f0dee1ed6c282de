"""Questions about tasks."""

from datetime import datetime
from typing import Any, Self

from django.db import models, router
from django.db.models import Exists, Expression, OuterRef, Subquery

from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.queues import paced_queues
from django_tickwheel.engine.run import QUEUED, RUNNING, SENT, SUCCEEDED
from django_tickwheel.engine.task import ACTIVE
from django_tickwheel.instants import span_to_micros, to_micros
from django_tickwheel.models.node import Cluster, Node
from django_tickwheel.models.periods import past_moment
from django_tickwheel.models.retention import NothingPruned
from django_tickwheel.triggers import parse_duration


class _Materialized(Subquery):
    """MySQL would otherwise run a union again for each row that it is compared with."""

    template = "(SELECT * FROM (%(subquery)s) ids)"

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        return Expression.resolve_expression(self, *args, **kwargs)


class TaskReports(models.QuerySet[Any]):
    def overdue(self, now: datetime | None = None) -> Self:
        """Tasks with an instant or a waiting run that nobody has served for `OVERDUE_AFTER`.

        A run that waits its turn under its queue's limit or rate is being served.
        """
        since = (to_micros(now) if now else current_time()) - get_config().overdue_after
        tasks, runs = self.model._base_manager, self._runs
        busy = runs.filter(status=RUNNING, task__isnull=False).values("task")
        unstarted = runs.filter(status=QUEUED, task__isnull=False, claimable_at__lt=since).exclude(
            task__in=busy
        )
        unstarted = unstarted.exclude(queue__in=self._paced_queues(now))
        # Each part has an index of its own, which one condition with OR could not use.
        ids = (
            tasks.filter(due_at__lt=since)
            .values("pk")
            .union(
                tasks.filter(parked=True, next_at__lt=since).values("pk"), unstarted.values("task"), all=True
            )
        )
        return self.filter(pk__in=_Materialized(ids))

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

    def _paced_queues(self, now: datetime | None) -> list[str]:
        alias = self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]
        live_limits = Cluster.objects.using(alias).values_list("queue_limits", flat=True).first()
        served = Node.objects.using(alias).live(now).values_list("queues", flat=True)
        return paced_queues(get_config(), live_limits or {}, served)

    @property
    def _runs(self) -> Any:
        return self.model._meta.get_field("runs").related_model._base_manager
