"""Run registered Python functions on schedules. Importing this starts nothing."""

from django_tickwheel.api import Scheduler, preview, scheduler
from django_tickwheel.engine.declared_calendars import register_calendar
from django_tickwheel.engine.editing.actor import acting_as
from django_tickwheel.errors import (
    HistoryPruned,
    InvalidTask,
    RunNotFound,
    SchedulerNotRunning,
    TaskExists,
    TaskNotFound,
)
from django_tickwheel.executors.context import current_run
from django_tickwheel.executors.control import GiveUp, RetryLater, RunLost
from django_tickwheel.functions import periodic, register
from django_tickwheel.triggers import Trigger, register_trigger

__all__ = [
    "GiveUp",
    "HistoryPruned",
    "InvalidTask",
    "RetryLater",
    "RunLost",
    "RunNotFound",
    "Scheduler",
    "SchedulerNotRunning",
    "TaskExists",
    "TaskNotFound",
    "Trigger",
    "acting_as",
    "current_run",
    "periodic",
    "preview",
    "register",
    "register_calendar",
    "register_trigger",
    "scheduler",
]
