"""The processes under a node. A `psutil.Process` never signals a pid that has since been given to another."""

from contextlib import suppress

import psutil


def descendants(node):
    with suppress(psutil.NoSuchProcess):
        if node.running:  # Until it is reaped, its pid cannot be another process's.
            return psutil.Process(node.pid).children(recursive=True)
    return []


def send(process, number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def usage(node):
    """Megabytes, processes, threads and files of the whole node. PSS counts a shared page only once."""
    found = []
    for process in [psutil.Process(node.pid), *descendants(node)]:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # A worker may be ending.
            found.append((process.memory_full_info().pss / 1e6, 1, process.num_threads(), process.num_fds()))
    return [sum(column) for column in zip(*found, strict=True)]
