import asyncio
import threading
import time

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from tests.executors import samples

pytestmark = pytest.mark.django_db(transaction=True)

POOLED = bool(connection.settings_dict["OPTIONS"].get("pool"))
needs_a_server = pytest.mark.skipif(connection.vendor == "sqlite", reason="needs a database server")


@pytest.fixture(params=["threads", "coroutines", "workers", "isolated"])
def run(request, open_bench):
    """Runs a plain function in the way that each executor meets the ORM."""
    bench = open_bench(request.param, workers=1)
    wrap = sync_to_async if request.param == "coroutines" else lambda function: function
    return lambda function, *args: bench.run(wrap(function), *args)


def names():
    return sorted(Group.objects.values_list("name", flat=True))


def drop(session):
    with connection.cursor() as cursor:
        kill = "SELECT pg_terminate_backend(%s, 5000)" if connection.vendor == "postgresql" else "KILL %s"
        cursor.execute(kill, [int(session)])


def test_a_transaction_left_open_is_rolled_back(run):
    for how in ["stay in atomic", "stay in manual", "stay in sql"]:
        left = run(samples.add_group, "lost", how)
        assert left.status == "failed" and "transaction open" in left.reason
    assert run(samples.add_group, "kept despite", "bad sql").status == "failed"
    assert run(samples.add_group, "kept").status == "succeeded"
    assert names() == ["kept", "kept despite"]


@needs_a_server
@pytest.mark.own_session
def test_a_connection_dropped_while_idle_is_replaced(run):
    session = run(samples.session).result
    drop(session)
    time.sleep(0.03)
    assert run(samples.echo).status == "succeeded"
    for _ in range(8):  # a pool takes its connections in turn
        again = run(samples.session)
        assert again.status == "succeeded" and again.result != session


@needs_a_server
def test_a_connection_broken_during_a_run_harms_no_other(open_bench):
    bench = open_bench("threads", workers=1)
    in_one_session = transaction.atomic(lambda: (drop(samples.session()), samples.session()))
    assert bench.run(in_one_session).status == "failed"
    assert bench.run(samples.session).status == "succeeded"


@pytest.mark.parametrize("kind", ["threads", "coroutines"])
def test_connections_are_kept_between_runs_and_closed_at_the_end(open_bench, settings, kind):
    settings.DEBUG = True
    bench, made = open_bench(kind, workers=1), []

    def note(connection, **kwargs):
        made.append(connection)

    connection_created.connect(note)
    try:
        for _ in range(5):
            assert (
                bench.run(Group.objects.all().acount if kind == "coroutines" else names).status == "succeeded"
            )
            assert (made[0].connection is None) == POOLED and not made[0].queries_log
    finally:
        connection_created.disconnect(note)
    assert len(made) == (5 if POOLED else 1)
    bench.close()
    assert made[0].connection is None


def test_coroutines_that_share_a_thread_do_not_share_a_transaction(open_bench):
    bench, inside = open_bench("coroutines", sync_threads=1), threading.Event()

    async def careless():
        await sync_to_async(samples.add_group)("lost", "stay in atomic")
        inside.set()
        await asyncio.sleep(0.1)

    async def careful():
        await Group.objects.acreate(name="kept")

    first = bench.submit(careless)
    inside.wait(10)
    assert (bench.run(careful).status, bench.wait(first).status, names()) == ("succeeded", "failed", ["kept"])


def test_inline_runs_join_the_callers_transaction_and_cannot_break_it(open_bench):
    bench = open_bench("inline")
    with transaction.atomic():
        for name in ("raise", "duplicate", "bad sql", "stay in atomic"):
            assert bench.run(samples.add_group, name, name).status == "failed"
        assert bench.run(sync_to_async(samples.add_group), "async").status == "succeeded"
        assert set(names()) - {"bad sql"} == {"async", "raise"}
        transaction.set_rollback(True)
    assert names() == []


@pytest.mark.skipif(
    bool(connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS")),
    reason="a pooler has sessions of its own",
)
@pytest.mark.parametrize("kind", ["threads", "coroutines"])
def test_what_a_run_sets_in_its_session_does_not_reach_the_next(open_bench, kind):
    change, read = {
        "postgresql": ("SET search_path TO tenant_a, public", "SHOW search_path"),
        "mysql": ("set  @tenant = 'a'", "SELECT @tenant"),
        "sqlite": ("PRAGMA query_only = 1", "PRAGMA query_only"),
    }[connection.vendor]

    def execute(*statements):
        with connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchone()

    bench, function = open_bench(kind, workers=1), sync_to_async(execute) if kind == "coroutines" else execute
    before, during, after = (bench.run(function, *sql).result for sql in ([read], [change, read], [read]))
    assert before == after != during


@pytest.mark.parametrize("change", ["session", "attribute"])
def test_coroutines_that_share_a_thread_do_not_share_what_one_has_set(open_bench, change):
    bench, events = open_bench("coroutines", sync_threads=1), []
    is_set, has_asked = threading.Event(), asyncio.Event()
    sql = {
        "postgresql": "SET search_path TO public",
        "mysql": "SET @a = 1",
        "sqlite": "PRAGMA cache_size = 9",
    }

    def choose_tenant():
        if change == "session":
            connection.cursor().execute(sql[connection.vendor])
        else:
            connection.tenant = "a"

    async def tenant():
        await sync_to_async(choose_tenant)()
        is_set.set()
        await has_asked.wait()
        await sync_to_async(events.append)("tenant")

    async def other():
        asyncio.get_running_loop().call_soon(has_asked.set)
        await sync_to_async(events.append)("other")

    first = bench.submit(tenant)
    assert is_set.wait(30)
    assert (bench.run(other).status, bench.wait(first).status) == ("succeeded", "succeeded")
    assert events == ["tenant", "other"]
