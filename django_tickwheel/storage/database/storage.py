from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock, system_time
from django_tickwheel.engine.records import Audit, TaskPage
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.storage import Storage, Wake
from django_tickwheel.errors import TaskExists
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.models import AuditEntry
from django_tickwheel.storage.database import connections as own
from django_tickwheel.storage.database import isolation, notifications, tenant_schemas
from django_tickwheel.storage.database.alerts import DatabaseAlerts
from django_tickwheel.storage.database.calendars import DatabaseCalendars
from django_tickwheel.storage.database.clock_jumps import ClockJumps
from django_tickwheel.storage.database.counting import Counting
from django_tickwheel.storage.database.dialects import DIALECTS, to_json
from django_tickwheel.storage.database.nodes import DatabaseNodes
from django_tickwheel.storage.database.packed_tasks import packed_pages
from django_tickwheel.storage.database.pruning import prune
from django_tickwheel.storage.database.removed_tasks import finish_detaching
from django_tickwheel.storage.database.runs import DatabaseRuns
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.tasks import DatabaseTasks, KeyTaken


class DatabaseStorage(Storage):
    runs: DatabaseRuns
    shared = True

    def __init__(self, config: Config, clock: Clock | None = None, alias: str | None = None) -> None:
        super().__init__(config, clock)
        self.alias = alias = alias or own.write_alias()
        self._vendor = connections[alias].vendor
        if self._vendor not in DIALECTS:
            raise ImproperlyConfigured("Tickwheel needs SQLite, PostgreSQL, MariaDB or MySQL.")
        # Polling SQLite is cheap, and the only way to hear of an edit.
        busy, idle = (50, 50) if self._vendor == "sqlite" else (100, 250)
        self.poll_interval, self.idle_poll_interval = busy * MILLISECOND, idle * MILLISECOND
        self.has_many_writers = self._vendor != "sqlite"
        self.runs = DatabaseRuns(alias)
        self.tasks = DatabaseTasks(alias, self.runs)
        self.nodes = DatabaseNodes(alias, config)
        self.calendars = DatabaseCalendars(alias)
        self.alerts = DatabaseAlerts(alias)
        self._audit = Table(AuditEntry, alias)
        self._clock_jumps = ClockJumps(self)
        self._sync_at: Micros = 0
        self._first_offset: Micros | None = None

    def prepare(self) -> None:
        self._first_offset = self.clock.offset
        connection = connections[self.alias]
        if fault := tenant_schemas.find_fault(connection):
            raise ImproperlyConfigured(f"{fault} {tenant_schemas.ADVICE}")
        if self._vendor == "sqlite" and own.is_private(connection):
            with connection.cursor() as cursor:
                cursor.execute("PRAGMA journal_mode = WAL")  # Otherwise reads would block every claim.

    def sync_clock(self) -> None:
        """Follow the database's clock, which is the one that all nodes share."""
        clock = self.clock
        if self._vendor == "sqlite":
            clock.follow(system_time)
        elif clock.monotonic() >= self._sync_at:
            connections[self.alias].ensure_connection()  # Connecting must not count as the round trip.
            clock.follow(self._read_time)
            self._sync_at = clock.monotonic() + SECOND

    @contextmanager
    def editing(self) -> Iterator[None]:
        try:
            with isolation.editing(self.alias):
                own.limit_transaction(connections[self.alias], own.EDITING)
                yield
        except KeyTaken as error:
            TaskExists.check(error.keys, {task.key for task in self.tasks.find(error.keys)})
            raise TaskExists({"key": str(error.__cause__)}) from error

    @contextmanager
    def dispatching(self) -> Iterator[None]:
        with transaction.atomic(self.alias):
            own.limit_transaction(connections[self.alias], own.DISPATCHING)
            yield

    def after_commit(self, callback: Callable[[], None]) -> None:
        transaction.on_commit(callback, self.alias)

    def audit(self, entries: Sequence[Audit]) -> None:
        if entries:
            columns: dict[str, Sequence[Any]] = dict(zip(Audit._fields, zip(*entries)))  # noqa: B905
            self._audit.insert(columns | {"changes": list(map(to_json, columns["changes"]))})

    def add_jobs(self, jobs: Sequence[Run]) -> None:
        # One job is one statement, with no savepoint.
        with transaction.atomic(self.alias) if len(jobs) > 1 else nullcontext():
            self.runs.insert_jobs(jobs)
        if min(job.ready_at for job in jobs) < self.clock.now() + SECOND:  # Polling finds the others in time.
            self.wake_nodes(jobs[0].group)

    def wake_nodes(self, group: RunGroup | None = None) -> None:
        if self._vendor == "postgresql":
            notifications.notify_after_commit(connections[self.alias], group)

    def listen(self, wake: Wake, stopping: Event) -> None:
        if self._vendor == "postgresql":
            notifications.listen(self.alias, wake, stopping)

    def node_thread(self, *, quick: bool) -> AbstractContextManager[Any]:
        return own.private_connection(self.alias, quick=quick)

    def recover(self) -> None:
        if own.is_private(connection := connections[self.alias]):
            own.drop_unless_healthy(connection)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return own.is_lock_timeout(error)

    def prune(self, *, trust_clock: bool = False) -> Iterator[tuple[str, int]]:
        now = self.now()
        if self._first_offset is not None:  # A clock that jumps ahead must not take the history with it.
            now = min(now, self.clock.monotonic() + self._first_offset)
        return prune(self, now, self._clock_jumps.recent_jump(now, trust=trust_clock), thorough=trust_clock)

    def task_pages(self) -> Iterator[TaskPage]:
        return packed_pages(self.alias)

    def summarize(self) -> Iterator[int]:
        yield from Counting(self, self.now()).batches(thorough=False)
        yield from finish_detaching(self.alias)

    def _read_time(self) -> Micros:
        connection = connections[self.alias]
        with connection.wrap_database_errors, own.bare_cursor(connection) as cursor:
            cursor.execute(f"SELECT {DIALECTS[self._vendor].now}")
            return int(cursor.fetchone()[0])
