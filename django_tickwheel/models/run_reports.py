"""Questions about runs."""

from typing import Any, Self

from django.db import models

from django_tickwheel.engine.run import QUEUED, RUNNING


class RunQuerySet(models.QuerySet[Any]):
    def unfinished(self) -> Self:
        return self.filter(models.Q(status=RUNNING) | models.Q(status=QUEUED))
