"""Keeps what programs and C libraries write, for a run that has its process to itself."""

import codecs
import os
import select
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from django_tickwheel.executors.workers.pipes import read_available


class ProgramOutput:
    """Puts pipes in the place of descriptors 1 and 2. What comes out of them still reaches the console."""

    def __init__(
        self, stderr_pipe: tuple[int, int], consoles: Mapping[int, Any], keep: Callable[[str], None]
    ) -> None:
        self._keep = keep
        self._lock = threading.RLock()
        self._sources = []
        for descriptor, console in consoles.items():
            reading, writing = stderr_pipe if descriptor == 2 else os.pipe()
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
