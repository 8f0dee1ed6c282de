"""What `TaskError.exception_class` is for each way in which an attempt can fail."""

import builtins
import re

from django_tickwheel.engine.run import CANCELLED, LOST, TIMED_OUT
from django_tickwheel.executors.control import GiveUp, RunLost


class UnstorableResult(GiveUp, TypeError):
    """The return value would not come back as it is. The work is done, so there is no retry."""


class RunTimedOut(TimeoutError):
    """The attempt was killed at its `timeout`."""


class RunCancelled(Exception):
    """The run was cancelled."""


class RunFailed(Exception):
    """The attempt failed with no exception on record, as when its process crashed."""


_BY_STATUS = {TIMED_OUT: RunTimedOut, CANCELLED: RunCancelled, LOST: RunLost}
_CALLER = re.compile(r'django_tickwheel[/\\]backend[/\\]running\.py", line')
_HEADING = re.compile("^Traceback ", re.MULTILINE)
# Frames are indented, so the next line that is not names the class. An exception group has a margin.
_CLASS = re.compile(r".*\n(?:(?:  \| )?  .*\n)*?(?:  \| )?([^\W\d][\w.<>]*)(?::|$)", re.MULTILINE)


def path_of_class(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def exception_class_path(status: str, traceback: str) -> str:
    """Find the exception's class in the text of the traceback, which is all that a row has.

    The text may hold several tracebacks: causes come first, and a message may quote others. The one that
    ended the attempt is the first to pass through the frame that called the task.
    """
    if status in _BY_STATUS:
        return path_of_class(_BY_STATUS[status])
    start = _CALLER.search(traceback) or _HEADING.match(traceback)
    if not (found := start and _CLASS.match(traceback, start.end())):
        return path_of_class(RunFailed)
    name = found[1]
    if "." in name:
        return name
    return f"{'builtins' if hasattr(builtins, name) else '__main__'}.{name}"
