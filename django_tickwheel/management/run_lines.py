"""A line for each run that ends. A node may end 60,000 a second, so the parts of a usual line are cached."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from django.utils import timezone

from django_tickwheel.engine.run import FAILURES, MISSED, SUCCEEDED, Run
from django_tickwheel.instants import SECOND, to_datetime
from django_tickwheel.management.terminal import brief_duration, printable

_PROBLEMS = FAILURES | {MISSED}


class RunLines:
    def __init__(self, write: Callable[[str], object], *, only_problems: bool = False) -> None:
        self._write = write
        self._only_problems = only_problems

    def __call__(self, runs: Sequence[Run]) -> None:
        if self._only_problems:
            runs = [run for run in runs if run.status in _PROBLEMS]
        lines, second, time = [], -1, ""
        for run in runs:
            started, ended = run.started_at, run.finished_at or run.scheduled_for
            if ended // SECOND != second:
                time = _time_of_day(second := ended // SECOND)
            if run.state == SUCCEEDED and started and run.attempt == 1 and run.key.isprintable():
                lines.append(f"{time}  {run.key}  {_succeeded((ended - started) // 100)}\n")
            else:
                lines.append(f"{time}  {printable(run.key)}  {printable(_outcome(run))}\n")
        if lines:
            self._write("".join(lines))


@lru_cache(maxsize=16)
def _time_of_day(second: int) -> str:
    return f"{to_datetime(second * SECOND, timezone.get_default_timezone()):%Y-%m-%d %H:%M:%S}"


@lru_cache(maxsize=4096)
def _succeeded(tenths_of_a_millisecond: int) -> str:
    return f"succeeded in {brief_duration(max(0, tenths_of_a_millisecond) * 100)}"


def _outcome(run: Run) -> str:
    text = run.status.replace("_", " ")
    if run.started_at is not None:
        text += f" {'in' if run.status == SUCCEEDED else 'after'} {brief_duration(run.duration)}"
    if run.attempt > 1:
        text += f" (attempt {run.attempt})"
    if run.instants > 1:
        text += f" ({run.instants:,} instants)"
    return f"{text}: {summary}" if (summary := run.summary) else text
