"""A node holds statements back on PostgreSQL. That must save round trips and change nothing else."""

from contextlib import closing, contextmanager, suppress

import pytest
from django.db import (
    DataError,
    Error,
    IntegrityError,
    OperationalError,
    connection,
    connections,
    transaction,
)
from django.db.transaction import TransactionManagementError

from django_tickwheel.engine.clock import substitute_clock
from django_tickwheel.engine.run import Outcome
from django_tickwheel.models import Lock
from django_tickwheel.storage.database import node_cursor as module
from django_tickwheel.storage.database.connections import is_behind_pooler, node_cursor, private_connection
from django_tickwheel.storage.database.dialects import DIALECTS
from tests.shop.tasks import work
from tests.support.rig import Rig

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="needs PostgreSQL"),
]

ADD = "INSERT INTO tickwheel_lock (name, state) VALUES (%s, '')"
NAMES = "SELECT name FROM tickwheel_lock ORDER BY name"


@pytest.fixture
def own():
    with private_connection("default", quick=True) as own:
        yield own


@pytest.fixture
def cursor(own):
    return node_cursor(own)


@pytest.fixture
def elsewhere():
    with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
        yield cursor


@pytest.fixture
def node_rig(own):
    rig = Rig("database")
    with substitute_clock(rig.clock):
        yield rig
    rig.close()


def names(cursor):
    cursor.execute(NAMES)
    return [name for (name,) in cursor.fetchall()]


@contextmanager
def round_trips(own):
    """Those that every later transaction of the kind would also make."""
    sent = []

    def note(execute, sql, *rest):
        if not sql.startswith("PREPARE"):
            sent.append(sql)
        return execute(sql, *rest)

    with own.execute_wrapper(note):
        yield sent


def test_a_read_and_its_writes_take_two_round_trips(own, cursor, elsewhere):
    names(cursor)
    with round_trips(own) as sent, transaction.atomic():
        assert names(cursor) == []
        cursor.hold(ADD, ["a"])
        cursor.hold(ADD, ["100% 'b'; %s"])
        assert len(sent) == 1
    assert len(sent) == 2
    assert names(elsewhere) == ["100% 'b'; %s", "a"]


def test_a_statement_outside_a_transaction_is_not_held(cursor, elsewhere):
    cursor.hold(ADD, ["a"])
    assert names(elsewhere) == ["a"]


def test_later_reads_see_held_writes_and_other_sessions_do_not(cursor, elsewhere):
    with transaction.atomic():
        cursor.hold(ADD, ["a"])
        assert names(cursor) == ["a"]
        cursor.hold(ADD, ["b"])
        assert Lock.objects.count() == 2
        assert names(elsewhere) == []
    assert names(elsewhere) == ["a", "b"]


def test_a_held_read_is_answered_in_its_place(own, cursor):
    if not cursor.keeps_each_answer:
        pytest.skip("psycopg2 keeps only a query's last answer")
    with transaction.atomic():
        before = cursor.hold_query(NAMES)
        cursor.hold(ADD, ["a"])
        assert names(cursor) == ["a"]
        after = cursor.hold_query(NAMES)
        with round_trips(own) as sent:
            assert (before(), len(sent)) == ([], 0)
            assert (after(), len(sent)) == ([("a",)], 1)


@pytest.mark.parametrize("sent", [False, True])
def test_a_rollback_undoes_held_writes(cursor, elsewhere, sent):
    with suppress(ZeroDivisionError), transaction.atomic():
        cursor.hold(ADD, ["a"])
        assert not sent or names(cursor) == ["a"]
        raise ZeroDivisionError
    with transaction.atomic():
        cursor.hold(ADD, ["b"])
    assert names(elsewhere) == ["b"]


def test_a_savepoint_undoes_only_the_writes_held_within_it(cursor, elsewhere):
    with transaction.atomic():
        cursor.hold(ADD, ["before"])
        with suppress(ZeroDivisionError), transaction.atomic():
            cursor.hold(ADD, ["within"])
            raise ZeroDivisionError
        cursor.hold(ADD, ["later"])
    assert names(elsewhere) == ["before", "later"]


REFUSED = pytest.mark.parametrize(
    ("value", "error"),
    [("a", IntegrityError), ("nul\0", (DataError, ValueError)), ("half \ud800", UnicodeError)],
    ids=["by the server", "by the driver", "by the encoding"],
)


@REFUSED
def test_a_refused_write_fails_the_commit(cursor, elsewhere, value, error):
    committed = []
    with pytest.raises(error), transaction.atomic():
        transaction.on_commit(lambda: committed.append(True))
        cursor.execute(ADD, ["a"])
        cursor.hold(ADD, [value])
    with transaction.atomic():
        cursor.hold(ADD, ["b"])
    assert (names(elsewhere), committed) == (["b"], [])


@REFUSED
def test_a_transaction_cannot_go_on_without_a_refused_write(cursor, elsewhere, value, error):
    with transaction.atomic():
        cursor.execute(ADD, ["a"])
        cursor.hold(ADD, [value])
        with pytest.raises(error):
            names(cursor)
        with pytest.raises(TransactionManagementError):
            cursor.execute(ADD, ["b"])
    assert names(elsewhere) == []


@pytest.mark.own_session
def test_a_lost_connection_fails_the_commit_and_the_next_one_prepares_anew(own, cursor, elsewhere):
    with pytest.raises(Error), transaction.atomic():
        cursor.execute(ADD, ["a"])
        cursor.hold(ADD, ["b"])
        elsewhere.execute("SELECT pg_terminate_backend(%s, 5000)", [own.connection.info.backend_pid])
    own.close()
    with transaction.atomic():
        node_cursor(own).hold(ADD, ["c"])
    assert names(elsewhere) == ["c"]


@pytest.mark.own_session
def test_a_statement_that_a_migration_spoilt_is_prepared_again(cursor, elsewhere):
    read = "SELECT * FROM spoilt"
    elsewhere.execute("CREATE TABLE spoilt AS SELECT 1 AS first")
    try:
        cursor.execute(read)
        elsewhere.execute("ALTER TABLE spoilt ADD second int DEFAULT 2")
        with pytest.raises(Error, match="cached plan"):
            cursor.execute(read)
        cursor.execute(read)
        assert cursor.fetchall() == [(1, 2)]
    finally:
        elsewhere.execute("DROP TABLE spoilt")


@pytest.mark.own_session
def test_the_server_keeps_a_limited_number_of_statements(own, cursor, monkeypatch):
    monkeypatch.setattr(module, "_MOST_PREPARED", 10)
    with transaction.atomic():
        for number in [*range(25), 0]:
            cursor.execute(f"SELECT {number}")
            assert cursor.fetchall() == [(number,)]
    assert 0 < prepared(own) <= 10


@pytest.mark.own_session
def test_a_lock_that_is_not_given_in_time_is_an_error_of_the_usual_kind(cursor, elsewhere):
    cursor.execute(ADD, ["a"])
    elsewhere.execute("BEGIN; SELECT 1 FROM tickwheel_lock FOR UPDATE")
    with pytest.raises(OperationalError, match="lock timeout"), transaction.atomic():
        cursor.hold("UPDATE tickwheel_lock SET state = %s", ["changed"])
    elsewhere.execute("ROLLBACK")
    assert Lock.objects.get().state == ""


def test_a_large_batch_is_packed_and_sent_in_parts(own, node_rig, monkeypatch):
    """The server would end the transaction as idle while the node puts the whole batch together."""
    node_rig.scheduler.enqueue_many([{"function": work}] * 100)
    storage, now = node_rig.storage, node_rig.clock.now()
    (group,) = storage.runs.ready_groups()
    sizes, packed, pack = [], [], DIALECTS["postgresql"].pack

    def note_packing(columns):
        packed.append(len(columns[0][1]))
        return pack(columns)

    monkeypatch.setattr(DIALECTS["postgresql"], "pack", note_packing)

    def note(execute, sql, params, *rest):
        sizes.append(len(str(params)))
        return execute(sql, params, *rest)

    with own.execute_wrapper(note), storage.dispatching():
        runs = storage.runs.lock_ready(group, now, 100)
        for run in runs:
            run.claim("node", now, routine=False)
            run.finish(Outcome("failed", now, now, output=f"{run.id:60000}"))
        storage.runs.update(runs)
    assert max(sizes) < 2_100_000 and sum(sizes) > 6_000_000
    assert packed == [25] * 4


@pytest.mark.own_session
def test_plans_are_renewed_whatever_the_default_isolation_level(cursor, monkeypatch):
    with connection.cursor() as plain:
        plain.execute("SET default_transaction_isolation = 'repeatable read'")
    names(cursor)
    monkeypatch.setattr(module, "_PLAN_SECONDS", -1)
    with transaction.atomic():
        cursor.execute("SELECT current_setting('transaction_isolation')")
        assert cursor.fetchall() == [("read committed",)]


def test_the_projects_kind_of_cursor_is_not_used(monkeypatch, elsewhere):
    """psycopg's plain cursor binds on the server, which then takes only one statement at a time."""
    psycopg = pytest.importorskip("psycopg")
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"cursor_factory": psycopg.Cursor})
    with private_connection("default", quick=True) as own, transaction.atomic():
        node_cursor(own).hold(ADD, ["a"])
    assert names(elsewhere) == ["a"]


@pytest.mark.own_session
def test_a_new_connection_works_before_its_session_is_set_up(own, cursor, elsewhere, monkeypatch):
    """The project's receivers of `connection_created` may come first, and may use a transaction."""

    def begin_with_a_transaction():
        with transaction.atomic():
            Lock.objects.count()

    begin_with_a_transaction()
    own.close()
    monkeypatch.setattr(own, "init_connection_state", begin_with_a_transaction)
    with transaction.atomic():
        node_cursor(own).hold(ADD, ["a"])
    assert names(elsewhere) == ["a"]


@REFUSED
def test_a_write_is_not_lost_quietly_when_its_error_is_swallowed(cursor, elsewhere, value, error):
    with pytest.raises(TransactionManagementError), transaction.atomic():
        cursor.execute(ADD, ["a"])
        cursor.hold(ADD, [value])
        with pytest.raises(error):
            Lock.objects.count()
        cursor.hold(ADD, ["b"])
    assert names(elsewhere) == []


def prepared(own):
    with own.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_prepared_statements WHERE generic_plans > 0")
        return cursor.fetchone()[0]


def test_a_node_prepares_its_statements_unless_it_is_behind_a_pooler(own, node_rig):
    node_rig.scheduler.add("task", work, interval="1s", overlap="queue", kwargs={"seconds": 1.5})
    node_rig.start_node()
    for _ in range(4):
        node_rig.scheduler.enqueue_many([{"function": work, "kwargs": {"fail": True}, "retries": 1}] * 2)
        node_rig.advance("1s")
    assert prepared(own) == 0 if is_behind_pooler(own) else prepared(own) > 5
    assert (len(node_rig.runs("task", "succeeded")), len(node_rig.runs(status="failed"))) == (2, 8)


def test_a_new_job_is_claimed_in_two_round_trips(own, cursor, node_rig, calls):
    node = node_rig.start_node()
    node_rig.advance("10ms")
    node_rig.scheduler.enqueue(work)
    (group,) = node_rig.storage.runs.ready_groups()
    node.poll_now(group)
    with round_trips(own) as sent:
        node.engine.dispatcher.step()
    assert len(calls) == 1
    assert len(sent) == (2 if cursor.keeps_each_answer else 3), sent
