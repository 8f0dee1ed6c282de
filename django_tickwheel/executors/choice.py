"""Chooses what runs each kind of function on a live node."""

import os
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from django.utils.module_loading import import_string

from django_tickwheel.conf import Config
from django_tickwheel.engine.executor import COROUTINE, ISOLATED, THREAD, Executor, Reporter, reserved_slots
from django_tickwheel.executors.clean_start import current_directory
from django_tickwheel.executors.coroutines import CoroutineExecutor
from django_tickwheel.executors.threads import ThreadExecutor
from django_tickwheel.functions.targets import CELERY, TASKS

if TYPE_CHECKING:
    from django_tickwheel.executors.workers.supervisor import Supervisor
    from django_tickwheel.executors.workers.template import Template

# These executors are imported on first use, as their libraries are optional.
_HANDOFFS = {CELERY: "celery.CeleryExecutor", TASKS: "django_tasks.DjangoTasksExecutor"}
_MOST_BY_DEFAULT = 4


class Executors:
    def __init__(self, config: Config, template: "Template | None", alias: str) -> None:
        """`alias` names the database that holds the runs. It is empty for memory storage."""
        self._alias = alias
        self._config = config
        self._home = current_directory()
        self._template = template
        self._supervisor: Supervisor | None = None
        # With no processes, plain functions and coroutines run in the node.
        self.processes = process_count(config) if template else 0

    def make(self, kind: str, reporter: Reporter) -> Executor:
        if kind in _HANDOFFS:
            handoff: Executor = import_string(f"{__package__}.handoff.{_HANDOFFS[kind]}")(reporter)
            return handoff
        if kind == ISOLATED or self.processes:
            self._supervisor = self._supervisor or self._start_supervisor(reporter)
            return self._supervisor.executor(kind)
        if kind == COROUTINE:
            return CoroutineExecutor(reporter, self._home)
        assert kind == THREAD
        workers = self._config.workers
        return ThreadExecutor(reporter, self._home, workers, reserved_slots(workers))

    def _start_supervisor(self, reporter: Reporter) -> "Supervisor":
        # These modules need POSIX.
        from django_tickwheel.executors.workers.supervisor import Supervisor
        from django_tickwheel.executors.workers.template import Template

        config, template = self._config, self._template or Template()
        return Supervisor(
            template, reporter, self.processes, config.workers, config.process_memory, self._alias
        )


def process_count(config: Config) -> int:
    """How many shared worker processes `runscheduler` may have on this machine."""
    if config.storage == "memory" or not hasattr(os, "fork"):
        return 0
    wanted = min(usable_cores(), _MOST_BY_DEFAULT) if config.processes is None else config.processes
    return min(wanted, config.workers)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # There is no such file, or the quota is "max".
        return cores
