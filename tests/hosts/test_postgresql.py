"""These hold with psycopg 2 and 3 alike."""

from contextlib import closing, nullcontext
from queue import SimpleQueue
from threading import Event, Thread
from time import monotonic
from unittest.mock import Mock

import pytest
from django.db import connection, connections, transaction
from django.db.models import QuerySet

from django_tickwheel import scheduler
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.executors.connections import ThreadConnections
from django_tickwheel.models import TaskRun
from django_tickwheel.storage.database import counting, notifications
from django_tickwheel.storage.database.connections import private_connection
from tests.shop.tasks import work

WORK = "tests.shop.tasks.work"

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="needs PostgreSQL"),
]


@pytest.fixture
def wakes(monkeypatch):
    if connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS"):
        pytest.skip("a node does not listen behind a pooler")
    monkeypatch.setattr(notifications, "_quiet_until", {})
    monkeypatch.setattr(notifications, "_round_trip", {})
    monkeypatch.setattr(notifications, "_STOP_CHECK_SECONDS", 0.02)
    monkeypatch.setattr(notifications, "_FIRST_RETRY_SECONDS", 0.01)
    wakes, stopping = SimpleQueue(), Event()
    listener = Thread(target=notifications.listen, args=["default", wakes.put, stopping])
    listener.start()
    wakes.get(timeout=10)
    yield wakes
    stopping.set()
    listener.join()


def listeners(column="pid"):
    with connection.cursor() as cursor:
        where = "datname = current_database() AND query LIKE 'LISTEN%'"
        cursor.execute(f"SELECT {column} FROM pg_stat_activity WHERE {where}")
        return cursor.fetchall()


def test_a_nodes_transactions_are_read_committed():
    with private_connection("default", quick=True) as own, transaction.atomic(), own.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        assert cursor.fetchone() == ("read committed",)


@pytest.mark.parametrize(
    ("add", "group"),
    [
        (lambda: scheduler.enqueue(work), ("default", 0, "tests.shop.tasks.work", False)),
        (lambda: scheduler.add("now", work, at="2020-01-01"), None),
    ],
)
def test_new_work_wakes_a_node_twice_and_only_after_the_commit(wakes, add, group, django_assert_num_queries):
    listening = listeners()
    with transaction.atomic():
        with django_assert_num_queries(99, exact=False) as made:
            add()
        assert "notify" not in str(made.captured_queries).lower() and wakes.empty()
    assert [wakes.get(timeout=10), wakes.get(timeout=10)] == [group, None]
    assert listeners() == listening


def test_a_stream_of_jobs_notifies_seldom_and_the_node_polls_meanwhile(wakes, monkeypatch):
    now, group = monotonic(), RunGroup("default", 0, WORK, False)
    monkeypatch.setattr(notifications, "monotonic", lambda: now)
    for _ in range(2):
        now += 0.003
        scheduler.enqueue(work)
        while wakes.get(timeout=10) != group:
            pass
    now += 0.02
    scheduler.enqueue(work)
    assert [wakes.get(timeout=10) for _ in range(20)] == [None] * 20


def test_a_stream_of_jobs_to_a_distant_database_notifies_seldom_too(monkeypatch):
    now, notified = 1000.0, []

    def answer_after_3_ms(sql, params):
        nonlocal now
        now += 0.003
        notified.append(now)

    monkeypatch.setattr(notifications, "_quiet_until", {})
    monkeypatch.setattr(notifications, "_round_trip", {})
    monkeypatch.setattr(notifications, "monotonic", lambda: now)
    monkeypatch.setattr(notifications, "bare_cursor", lambda _: nullcontext(Mock(execute=answer_after_3_ms)))
    for _ in range(50):
        now += 0.004
        scheduler.enqueue(work)
    assert 5 < len(notified) < 10


@pytest.mark.parametrize("payload", ["", "null", "[]", '["soon", null]', "[1e9, 5]", '[0, ["a", "b", 1, 2]]'])
def test_a_notification_from_elsewhere_only_causes_a_short_time_of_polling(payload):
    seconds, group = notifications._read_payload(payload)
    assert group is None and seconds <= 0.03


@pytest.mark.own_session
def test_dispatch_does_not_read_the_dead_rows_of_other_tasks(db_rig):
    """An open transaction keeps a dead running row for each run, and a dead ready row for each job."""
    quiet, busy = (scheduler.add(key, work, interval="1d").id for key in ("quiet", "busy"))
    runs, group = db_rig.storage.runs, RunGroup("default", 0, WORK, False)
    rows = [
        TaskRun(task_id=busy, status=status, scheduled_for=db_rig.now, claimable_at=at, function=WORK)
        for status, at in [("running", None), ("queued", 5)] * 1000
    ]
    forgotten = connections.create_connection("default")
    with closing(forgotten), forgotten.cursor() as holder:
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        QuerySet(TaskRun).bulk_create(rows)
        QuerySet(TaskRun).update(status="succeeded", claimable_at=None)
        connection.cursor().execute("ANALYZE tickwheel_taskrun")
        with private_connection("default", quick=True) as own, db_rig.storage.dispatching():
            assert runs.unfinished([quiet, *range(busy + 1, busy + 50)], 2) == []
            assert runs.lock_ready(group, 10, 5, since=6) == []
            assert rows_read(own) == 0
            assert runs.lock_ready(group, 10, 5) == []
            assert rows_read(own) >= 1000


def test_counting_reads_only_its_batch_of_a_table_with_no_statistics(db_rig, monkeypatch):
    monkeypatch.setattr(counting, "_BATCH", 100)
    QuerySet(TaskRun).bulk_create(TaskRun(status="succeeded", scheduled_for=db_rig.now) for _ in range(5000))
    with transaction.atomic():
        forget_statistics("tickwheel_taskrun", "id", "bigint")
        before = rows_read(connection)
        assert next(counting.Counting(db_rig.storage, db_rig.clock.now()).batches(thorough=True)) == 100
        assert rows_read(connection) - before < 1000


@pytest.mark.own_session
def test_maintenance_does_not_scan_tasks_that_have_no_statistics(db_rig):
    scheduler.add_many({"key": f"task-{n}", "function": work, "interval": "1d"} for n in range(500))
    forget_statistics("tickwheel_periodictask", "parked", "boolean")
    with private_connection("default", quick=False) as own, transaction.atomic(), own.cursor() as cursor:
        assert db_rig.storage.tasks.parked([WORK]) == []
        assert db_rig.storage.tasks.newly_overdue(db_rig.clock.now(), 1) == []
        cursor.execute("SELECT pg_stat_get_xact_numscans('tickwheel_periodictask'::regclass)")
        assert cursor.fetchone() == (0,)


def forget_statistics(table, column, kind):
    connection.cursor().execute(f"ALTER TABLE {table} ALTER {column} TYPE {kind}")


def rows_read(own):
    """What this transaction has read of the runs, from the table and from its indexes."""
    relations = "SELECT %s::regclass UNION SELECT indexrelid FROM pg_index WHERE indrelid = %s::regclass"
    with own.cursor() as cursor:
        sql = f"SELECT sum(pg_stat_get_xact_tuples_returned(id)) FROM ({relations}) AS relations(id)"
        cursor.execute(sql, ["tickwheel_taskrun"] * 2)
        return cursor.fetchone()[0]


def test_the_listener_comes_back_after_its_connection_is_cut(wakes):
    listeners("pg_terminate_backend(pid, 5000)")
    while not listeners():
        wakes.get(timeout=10)
    scheduler.enqueue(work)
    while not wakes.get(timeout=10):
        pass


def test_a_connection_lost_just_after_the_commit_does_not_fail_the_caller(monkeypatch):
    monkeypatch.setattr(notifications, "_quiet_until", {})
    with transaction.atomic():
        job = scheduler.enqueue(work)
        driver = connection.connection
        hooks, connection.run_on_commit = connection.run_on_commit, []
    driver.close()
    for _, hook, _ in hooks:
        hook()
    connection.close()
    assert TaskRun.objects.get(pk=job.id).status == "queued"


@pytest.mark.parametrize(("pool", "used"), [(True, False), ({"min_size": 2}, False), ({"max_size": 4}, True)])
def test_workers_use_only_a_pool_that_the_project_has_sized(monkeypatch, pool, used):
    monkeypatch.setitem(connections.settings["default"], "OPTIONS", {"pool": pool})
    seen = []

    def serve():
        with closing(ThreadConnections()):
            seen.append("pool" in connection.settings_dict["OPTIONS"])

    (thread := Thread(target=serve)).start()
    thread.join()
    assert seen == [used] and connections.settings["default"]["OPTIONS"] == {"pool": pool}
