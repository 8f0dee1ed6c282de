"""Questions about tasks."""

from datetime import datetime
from typing import Any, Self

from django.db import models
from django.db.models import Exists, OuterRef, Q

from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import RUNNING
from django_tickwheel.engine.task import PARKED
from django_tickwheel.instants import to_micros


class TaskReports(models.QuerySet[Any]):
    def overdue(self, now: datetime | None = None) -> Self:
        """Tasks with an instant or a waiting run that nobody has served for `OVERDUE_AFTER`."""
        since = (to_micros(now) if now else current_time()) - get_config().overdue_after
        runs = self.model._meta.get_field("runs").related_model._base_manager
        running = Exists(runs.filter(status=RUNNING, task=OuterRef("pk")))
        return self.filter(
            Q(due_at__lt=since) | Q(due_at=PARKED, next_at__lt=since) | Q(~running, waiting_at__lt=since)
        )
