"""A thread's own connection to a Celery broker. Celery's pooled connections retry, and may wait for ever."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from kombu.exceptions import OperationalError

from django_tickwheel.executors.handoff.confirms import ConfirmedProducer
from django_tickwheel.executors.handoff.remote import NotSent, in_doubt, with_cause
from django_tickwheel.functions.celery_names import is_stand_in
from django_tickwheel.language import gettext_noop

_TIMEOUT = 5.0
# A message written to a socket that died while idle could vanish without an error.
_IDLE_SECONDS = 5.0
_TIMEOUT_OPTIONS = {
    "redis": ("socket_timeout", "socket_connect_timeout"),
    "amqp": ("read_timeout", "write_timeout"),
}
_NO_APP = gettext_noop(
    "Not sent: loading Django does not load your Celery app. Import it in the project's __init__.py."
)


@dataclass(slots=True)
class Outage:
    """All threads share this, so that one of them waits on a silent broker while the others fail at once."""

    error: Exception | None = None
    until: float = 0


class Broker:
    def __init__(self, app: Any, outage: Outage) -> None:
        self._app = app
        self._outage = outage
        self._producer: Any = None
        self._used_at = 0.0
        self._batch: ExitStack | None = None
        self._failures: dict[str, NotSent] = {}
        self._must_reconnect = False

    @property
    def buffering(self) -> bool:
        return self._batch is not None and not self._must_reconnect

    def publish(self, task: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Any:
        """Calls `apply_async`. Where the transport has batches, only `flush` tells that it has left."""
        producer = self._producer if self._batch else self.producer()
        if not self._batch and getattr(producer.channel, "supports_batch_publish", False):
            self._batch = ExitStack()
            self._batch.enter_context(producer.batch(max_size=sys.maxsize))
        if isinstance(producer, ConfirmedProducer) and not self._batch:
            self._batch = ExitStack()
            self._batch.callback(self._settle, producer)
        try:
            return task.apply_async(args, kwargs, producer=producer, retry=False, **options)
        except Exception as error:
            self._must_reconnect = True  # An AMQP channel is of no use after any error.
            if isinstance(error, OperationalError):
                raise in_doubt(error) from error
            raise

    def flush(self) -> dict[str, NotSent]:
        """Finish sending the batch, and return the failures of single messages by id."""
        batch, self._batch, self._failures = self._batch, None, {}
        try:
            if batch:
                batch.close()
        except Exception as error:
            self._must_reconnect, cause = True, error.__cause__ or error
            raise in_doubt(cause) from cause
        finally:
            if self._must_reconnect:
                self.close()
        return self._failures

    def _settle(self, producer: ConfirmedProducer) -> None:
        self._failures = producer.settle()
        self._must_reconnect |= producer.is_stale

    def producer(self) -> Any:
        """A connected producer. Raises `NotSent` if there can be none."""
        now = monotonic()
        if now - self._used_at > _IDLE_SECONDS:
            self.close()
        self._used_at = now
        if self._producer is None:
            if is_stand_in(self._app) and not self._app.conf.broker_write_url:
                raise NotSent(_NO_APP)
            self._reconnect(now)
        return self._producer

    def close(self) -> None:
        self._must_reconnect = False
        if producer := self._producer:
            self._producer = None
            _release(producer.connection)

    def _reconnect(self, began: float) -> None:
        outage = self._outage
        error = outage.error
        if error is None or began >= outage.until:
            outage.until = began + _TIMEOUT
            try:
                self._producer, outage.error = self._connect(), None
                return
            except Exception as failure:
                # The next attempt waits as long as this one took: briefly if refused, long if timed out.
                error = outage.error = failure
                outage.until = 2 * monotonic() - began
        raise NotSent(with_cause(gettext_noop("Not sent: the broker cannot be reached."), error)) from error

    def _connect(self) -> Any:
        """The connection has its own copy of the transport options, so the project's stay as they are."""
        connection = self._app.connection_for_write()
        try:
            options, driver = connection.transport_options, connection.transport.driver_type
            for name in _TIMEOUT_OPTIONS.get(driver, ()):
                options[name] = options.get(name) or _TIMEOUT
            if driver == "redis":
                options["retry_on_timeout"] = False  # Otherwise redis-py would push the message again.
            if driver == "amqp":
                options["confirm_publish"] = False  # Our producer does that, for a batch at a time.
            options["max_retries"] = 0
            # Each of the failover addresses gets one try.
            connection.ensure_connection(
                max_retries=max(len(connection.alt) - 1, 0), interval_start=0, interval_step=0
            )
            if driver == "amqp":
                return ConfirmedProducer(connection.default_channel, options["read_timeout"])
            return self._app.amqp.Producer(connection.default_channel, auto_declare=False)
        except BaseException:
            _release(connection)
            raise


def _release(connection: Any) -> None:
    with suppress(Exception):
        connection.release()
