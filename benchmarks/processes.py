"""What a scheduler costs, counting every process that descends from it."""

import time
from contextlib import suppress

import psutil


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def total(pid, measure):
    found = 0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess, OSError):  # Workers come and go.
            found += measure(process)
    return found


def megabytes(pid):
    """Proportional set size, which counts a page that forks share only once."""
    return total(pid, lambda process: process.memory_full_info().pss) / 1e6


def cpu_seconds(pid):
    def used(process):
        times = process.cpu_times()
        # Linux's clock_getcpuclockid(pid): the 10 ms steps of /proc are too coarse for an idle process.
        return time.clock_gettime(~process.pid << 3 | 2) + times.children_user + times.children_system

    return total(pid, used)


def kill_family(process):
    """A worker that outlived its scheduler by a moment would add its notes to the next trial's."""
    descendants = family(process.pid)[1:] if process.running else []
    process.kill()
    for member in descendants:
        with suppress(psutil.NoSuchProcess):
            member.kill()
