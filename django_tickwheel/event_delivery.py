"""Threads that deliver events, so that no receiver or log handler can hold up a run."""

import logging
from collections.abc import Callable
from math import inf
from queue import SimpleQueue
from threading import Lock, Thread
from time import monotonic, sleep

from django_tickwheel.executors.connections import ThreadConnections

logger = logging.getLogger("django_tickwheel")

# Each channel holds at most this many items. An observer's item is a whole batch of runs.
_BACKLOG = {"observers": 2_000}
_USUAL_BACKLOG = 200_000
_REMINDER_SECONDS = 60
# Waking for each run would take the GIL from the dispatch loop, so this channel rests once it has caught up.
_REST_SECONDS = {"observers": 0.02}

Work = Callable[[], object]


class EventDelivery:
    def __init__(self) -> None:
        self._channels: dict[str, tuple[SimpleQueue[Work | None], Thread]] = {}
        self._dropping_logged_at: dict[str, float] = {}
        self._lock = Lock()
        self._closed = False

    def deliver(self, channel: str, work: Work) -> None:
        if self._closed:
            return
        queue, _ = self._channels.get(channel) or self._open(channel)
        if queue.qsize() < _BACKLOG.get(channel, _USUAL_BACKLOG):
            queue.put(work)
        elif (
            channel != "log" and monotonic() > self._dropping_logged_at.get(channel, -inf) + _REMINDER_SECONDS
        ):
            self._dropping_logged_at[channel] = monotonic()
            message = "Dropping events: the %s are not keeping up. The run history is complete."
            self.deliver("log", lambda: logger.error(message, channel))

    def close(self, seconds: float) -> None:
        """Deliver what is left, for up to this long."""
        self._closed, deadline = True, monotonic() + seconds
        channels = list(self._channels.values())
        for queue, _ in channels:
            queue.put(None)
        for _, thread in channels:
            thread.join(max(0, deadline - monotonic()))

    def _open(self, channel: str) -> tuple[SimpleQueue[Work | None], Thread]:
        with self._lock:
            if channel not in self._channels:
                queue: SimpleQueue[Work | None] = SimpleQueue()
                rest = _REST_SECONDS.get(channel, 0)
                thread = Thread(target=_serve, args=(queue, rest), name=f"tickwheel-{channel}", daemon=True)
                thread.start()
                self._channels[channel] = queue, thread
            return self._channels[channel]


def _serve(queue: SimpleQueue[Work | None], rest: float) -> None:
    own = ThreadConnections()
    while work := queue.get():
        own.before()
        try:
            work()
        except BaseException:
            logger.exception("An event could not be delivered.")
        own.after()
        del work  # It may hold a failed run's exception, and so all of that function's locals.
        if rest and queue.empty():
            sleep(rest)
    own.close()
