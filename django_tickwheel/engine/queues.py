"""Queues: their names, the rules in force, and the record of starts that a rate is held by."""

import json
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel import values
from django_tickwheel.conf import Config, QueueRules, get_config
from django_tickwheel.engine.holds import Holds, held_until
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import MINUTE, Micros


def read_queue(value: Any) -> str:
    """The declared name, however it was capitalised. Raises `ValueError`."""
    name, declared = values.line(100)(value), get_config().queues
    if name in declared:
        return name
    by_folded = {each.casefold(): each for each in declared}
    if name.casefold() in by_folded:
        return by_folded[name.casefold()]
    message = _('There is no queue named %(name)r. Declare it in TICKWHEEL["QUEUES"].') % {"name": name}
    if guess := get_close_matches(name.casefold(), by_folded, n=1):
        message += " " + _("Did you mean %(guess)s?") % {"guess": by_folded[guess[0]]}
    raise ValueError(message)


def declared_queue(value: Any) -> str:
    """As `read_queue`, but it raises `InvalidTask`."""
    try:
        return read_queue(value)
    except ValueError as error:
        raise InvalidTask({"queue": str(error)}) from None


def choose_queues(only: Collection[str] | None, but: Collection[str]) -> list[str]:
    """The queues that a node is to serve. Raises `ValueError`."""
    chosen = set(get_config().queues if only is None else map(read_queue, only)) - set(map(read_queue, but))
    if not chosen:
        raise ValueError(_("That leaves no queue to serve."))
    return sorted(chosen)


def rules_in_force(config: Config, live_limits: Mapping[str, int | None]) -> dict[str, QueueRules]:
    """Each queue's limit and rate. A limit that was set while running wins over the settings."""
    return {
        name: rules._replace(limit=live_limits.get(name, rules.limit))
        for name, rules in config.queues.items()
    }


def paced_queues(
    config: Config, live_limits: Mapping[str, int | None], served: Iterable[Collection[str]]
) -> list[str]:
    """The served queues that have a limit or a rate. A run that waits its turn in one is not overdue.

    `served` has each live node's queues, and is read only if it matters.
    """
    limited = {name for name, rules in rules_in_force(config, live_limits).items() if any(rules)}
    return sorted(limited and {name for queues in served for name in queues} & limited)


def held_queues(config: Config, holds: Holds, since: Micros) -> list[str]:
    """The queues that have been on hold at any time since then."""
    return [name for name in config.queues if held_until(holds, name) > since]


class RecentStarts:
    """The starts that still count against a rate, each under the latest time at which it may have been."""

    def __init__(self, rate: values.Rate, stored: str, now: Micros) -> None:
        self._rate = rate
        # A time far ahead is from before the clock stepped back.
        self._batches: list[list[int]] = [
            batch for batch in json.loads(stored or "[]") if now - rate.period < batch[0] < now + MINUTE
        ]

    def __str__(self) -> str:
        return json.dumps(self._batches)

    @property
    def free(self) -> int:
        return self._rate.starts - sum(count for _, count in self._batches)

    @property
    def next_free_at(self) -> Micros:
        return min(at for at, _ in self._batches) + self._rate.period

    def add(self, count: int, at: Micros) -> None:
        """Starts that are close together share an entry, so that there are at most about a hundred."""
        step = self._rate.period // 100
        if self._batches and self._batches[-1][0] // step == at // step:
            earlier_at, earlier_count = self._batches.pop()
            at, count = max(at, earlier_at), count + earlier_count
        self._batches.append([at, count])
