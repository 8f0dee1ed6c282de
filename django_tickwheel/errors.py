from django.core.exceptions import ValidationError


class InvalidTask(ValidationError):
    """Bad input, keyed by option: `InvalidTask({"cron": "..."})`. Nothing was stored."""


class TaskExists(InvalidTask):
    """The key belongs to another task."""


class TaskNotFound(LookupError):
    """No task has this key."""


class RunNotFound(LookupError):
    """No run has this id."""


class SchedulerNotRunning(RuntimeError):
    """A write to memory storage that no engine in this process would ever see."""
