"""Which groups that this node can run have a run that is ready to be claimed, as far as it knows."""

from collections.abc import Container, Mapping

from django_tickwheel.engine.run import RunGroup
from django_tickwheel.functions import registry
from django_tickwheel.instants import Micros


class ReadyGroups:
    def __init__(self, queues: Container[str]) -> None:
        self._queues = queues
        self._first: dict[RunGroup, Micros] = {}  # This says when each group's first run may be claimed.

    def replace(self, polled: Mapping[RunGroup, Micros]) -> None:
        self._first = {}
        self.add(polled)

    def add(self, groups: Mapping[RunGroup, Micros]) -> None:
        for group, at in groups.items():
            if group.queue in self._queues and registry.find_stored(group.function):
                self._first[group] = min(at, self._first.get(group, at))

    def update(self, groups: Mapping[RunGroup, Micros | None]) -> None:
        """Set when each group's next run is due. A group with `None` is forgotten until the next poll."""
        for group, at in groups.items():
            if at is None:
                self._first.pop(group, None)
            else:
                self._first[group] = at

    def due(self, now: Micros) -> list[RunGroup]:
        """The groups with a run that is due, by priority and then by how long they have waited."""
        first = self._first
        return sorted(
            (group for group, at in first.items() if at <= now), key=lambda g: (-g.priority, first[g])
        )

    def first_at(self, group: RunGroup) -> Micros:
        return self._first[group]

    def next_after(self, now: Micros) -> Micros | None:
        return min((at for at in self._first.values() if at > now), default=None)
