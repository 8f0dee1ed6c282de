"""Publishes to RabbitMQ and learns what became of each message.

kombu's `confirm_publish` would wait for the broker's disk after every message. Here a batch waits once.
"""

from typing import Any

from kombu.messaging import Producer

from django_tickwheel.executors.handoff.remote import NotSent, in_doubt
from django_tickwheel.language import gettext_noop


class ConfirmedProducer(Producer):
    def __init__(self, channel: Any, timeout: float) -> None:
        super().__init__(channel, auto_declare=False)  # type: ignore[no-untyped-call]
        self._timeout = timeout
        self._published = 0
        self._unconfirmed: dict[int, str] = {}  # The broker numbers a channel's messages from 1.
        self._failures: dict[str, NotSent] = {}
        self._tried_destinations: set[tuple[object, ...]] = set()
        self.is_stale = False  # A queue that it has declared may be gone.
        channel.confirm_select()
        channel.events["basic_ack"].add(self._confirm)
        channel.events["basic_nack"].add(self._refuse)
        channel.events["basic_return"].add(self._return)

    def publish(self, body: Any, **options: Any) -> None:  # type: ignore[override]
        # A missing exchange or a refused declaration closes the channel, and leaves all that is unconfirmed
        # in doubt. So the first message for each destination goes alone.
        destination = (options.get("exchange"), *(each.name for each in options.get("declare") or ()))
        if is_first := destination not in self._tried_destinations:
            self._wait()
        task_id = options.get("correlation_id", "")  # Celery's events have none.
        # RabbitMQ confirms a message that no queue took, unless it is mandatory. An exchange that delays
        # messages returns every mandatory one, and yet delivers it.
        mandatory = bool(task_id) and "x-delay" not in (options.get("headers") or {})
        super().publish(body, **options | {"mandatory": mandatory})  # type: ignore[no-untyped-call]
        self._published += 1
        self._unconfirmed[self._published] = task_id
        if is_first:
            self._wait()
            self._tried_destinations.add(destination)

    def settle(self) -> dict[str, NotSent]:
        """Wait for the broker's answers, and return by task id each message not known to be in a queue."""
        try:
            self._wait()
        except Exception:
            self.is_stale = True
        failures, self._failures = self._failures, {}
        return failures

    def _wait(self) -> None:
        try:
            while self._unconfirmed:
                self.connection.drain_events(timeout=self._timeout)
        except Exception as error:
            for task_id in self._confirm(self._published, True):
                self._failures.setdefault(task_id, in_doubt(error))
            raise

    def _confirm(self, last: int, and_earlier: bool) -> list[str]:
        numbers = [number for number in self._unconfirmed if number <= last] if and_earlier else [last]
        return [self._unconfirmed.pop(number, "") for number in numbers]

    def _refuse(self, last: int, and_earlier: bool) -> None:
        for task_id in self._confirm(last, and_earlier):
            self._failures[task_id] = NotSent(
                gettext_noop("Not sent: the broker refused it, as when a queue is full.")
            )

    def _return(self, error: Exception, exchange: str, routing_key: str, message: Any) -> None:
        reason = gettext_noop(
            "Not sent: the exchange %(exchange)r has no queue for the routing key %(key)r."
        ) % {"exchange": exchange, "key": routing_key}
        self._failures[message.properties["correlation_id"]] = NotSent(reason)
        self.is_stale = True
