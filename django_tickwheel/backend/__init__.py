"""Tickwheel as a backend of django.tasks and of its backport, django-tasks."""

from django_tickwheel.backend.backend import Backend
from django_tickwheel.backend.errors import RunCancelled, RunFailed, RunTimedOut, UnstorableResult
from django_tickwheel.backend.ids import result_id

__all__ = ["Backend", "RunCancelled", "RunFailed", "RunTimedOut", "UnstorableResult", "result_id"]
