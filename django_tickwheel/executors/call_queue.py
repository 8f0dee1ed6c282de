"""The calls that an executor has been given and has not started."""

from collections import deque
from collections.abc import Iterable

from django_tickwheel.engine.executor import Call, Reporter


class CallQueue:
    """Any thread may use the queue. Whoever removes a call must start it or hand it back."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque()

    def __len__(self) -> int:
        return len(self._calls)

    def extend(self, calls: Iterable[Call]) -> None:
        self._calls.extend(calls)

    def peek(self) -> Call | None:
        try:
            return self._calls[0]
        except IndexError:
            return None

    def take(self) -> Call | None:
        try:
            return self._calls.popleft()
        except IndexError:
            return None

    def remove(self, call: Call) -> bool:
        try:
            self._calls.remove(call)
        except ValueError:
            return False
        return True

    def hand_back(self, reporter: Reporter, calls: Iterable[Call] | None = None) -> None:
        """Hand back those of the calls that are still here, or every call if none are given."""
        for call in self._calls.copy() if calls is None else calls:
            if self.remove(call):
                reporter.ended(call, None)


class SlotTimer:
    """Tells how much of a slot each call took.

    Slots that take turns with the GIL are worth less than their number. What they really get through shows
    in the time from one call's end to the next.
    """

    def __init__(self) -> None:
        self._ended_at = 0

    def measure(self, started_at: int, ended_at: int, slots: int) -> int:
        duration, gap, self._ended_at = ended_at - started_at, ended_at - self._ended_at, ended_at
        share = (duration if gap > duration else gap) * slots
        return share if share > duration else duration
