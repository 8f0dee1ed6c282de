"""Keeps what programs and C libraries write, for a run that has its process to itself."""

import codecs
import os
import select
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from django_tickwheel.executors.workers.pipes import read_available

# For descriptors 1 and 2, the reading and the writing end of the pipe that takes its place.
OutputPipes = Mapping[int, tuple[int, int]]


class ProgramOutput:
    """Puts pipes in the place of descriptors 1 and 2. What comes out of them still reaches the console."""

    def __init__(
        self, output_pipes: OutputPipes, consoles: Mapping[int, Any], keep: Callable[[str], None]
    ) -> None:
        self._keep = keep
        self._lock = threading.RLock()
        self._sources = []
        for descriptor, console in consoles.items():
            reading, writing = output_pipes[descriptor]
            os.dup2(writing, descriptor)
            os.close(writing)
            os.set_blocking(reading, False)
            self._sources.append((reading, console, codecs.getincrementaldecoder("utf-8")("replace")))
        threading.Thread(target=self._pump, name="tickwheel-programs", daemon=True).start()

    def catch_up(self) -> None:
        """Read what has been written so far, so that it comes before whatever is written next."""
        with self._lock:
            for reading, console, decoder in self._sources:
                with suppress(OSError):  # A function may close any descriptor.
                    if data := read_available(reading):
                        console.write(data)
                        self._keep(decoder.decode(data))

    def _pump(self) -> None:
        poll = select.poll()
        for reading, _, _ in self._sources:
            poll.register(reading, select.POLLIN)
        while all(events == select.POLLIN for _, events in poll.poll()):
            self.catch_up()


def has_left_programs() -> bool:
    """Whether this worker has a child or, on Linux, an orphan that its guard has adopted."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    with suppress(OSError):  # Only Linux has this file.
        guard = os.getppid()
        return len(Path(f"/proc/{guard}/task/{guard}/children").read_bytes().split()) > 1
    return False


def forward_to_console(output_pipes: OutputPipes) -> set[int]:
    """Start a reader for each pipe that a program still holds, which would otherwise die of SIGPIPE.

    The guard calls this once its worker has ended. Returns the descriptors whose pipes have got a reader.
    """
    forwarded = set()
    for descriptor, (reading, writing) in output_pipes.items():
        os.close(writing)
        poll = select.poll()
        poll.register(reading, select.POLLIN)
        if not any(events & select.POLLHUP for _, events in poll.poll(0)):
            with suppress(OSError):
                os.set_blocking(reading, True)
                subprocess.Popen(["cat"], stdin=reading, stdout=descriptor, start_new_session=True)
                forwarded.add(descriptor)
    return forwarded
