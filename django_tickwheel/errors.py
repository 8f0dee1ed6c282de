from collections.abc import Container, Iterable
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.utils.translation import gettext as _


class InvalidTask(ValidationError):
    """Bad input, keyed by option: `InvalidTask({"cron": "..."})`. Nothing was stored."""

    def prefixed(self, prefix: str) -> "InvalidTask":
        return InvalidTask(
            {name: [f"{prefix} {text}" for text in texts] for name, texts in self.message_dict.items()}
        )


class TaskExists(InvalidTask, IntegrityError):
    """The key belongs to another task. As an `IntegrityError`, it lets `get_or_create` survive a race."""

    @classmethod
    def check(cls, keys: Iterable[str], taken: Container[str]) -> None:
        """Raise for the first key that is taken or given twice."""
        seen = set()
        for key in keys:
            if key in taken:
                raise cls({"key": _("A task with the key %(key)r exists already.") % {"key": key}})
            if key in seen:
                raise cls({"key": _("The key %(key)r is given twice.") % {"key": key}})
            seen.add(key)


class TaskNotFound(LookupError):
    """No task has this key."""


class RunNotFound(LookupError):
    """No run has this id."""


class HistoryPruned(ValueError):
    """A report's period reaches back to runs that are gone. The history is complete from `whole_from` on."""

    def __init__(self, message: str, whole_from: datetime | None = None) -> None:
        super().__init__(message)
        self.whole_from = whole_from


class SchedulerNotRunning(RuntimeError):
    """A write to memory storage that no node in this process would ever see."""
