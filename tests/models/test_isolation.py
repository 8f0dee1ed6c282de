"""Edits beside another writer, on a database whose default isolation level is high."""

import threading
from contextlib import closing

import pytest
from django.db import OperationalError, connection, transaction

from django_tickwheel.models import PeriodicTask, TaskRun
from tests.shop.tasks import work
from tests.support.waiting import wait_until

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one writer at a time."),
    pytest.mark.own_session,
]
tasks, runs = PeriodicTask.objects.using("default"), TaskRun.objects.using("default")


@pytest.fixture(autouse=True)
def high_level(db_rig):
    options = connection.settings_dict["OPTIONS"]
    connection.close()
    if connection.vendor == "mysql":
        connection.settings_dict["OPTIONS"] = options | {"isolation_level": "repeatable read"}
    else:
        execute("SET default_transaction_isolation = serializable")
    db_rig.scheduler.add("task", work, interval="1h")
    yield
    if connection.vendor == "postgresql":
        execute("RESET default_transaction_isolation")
    connection.settings_dict["OPTIONS"] = options
    connection.close()


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None


def in_thread(function):
    def run():
        with closing(connection):
            function()

    (thread := threading.Thread(target=run)).start()
    return thread


def is_awaited():
    if connection.vendor == "mysql":
        sql = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '%FOR UPDATE'"
        return execute(sql)
    return execute(
        "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    )


def while_waiting_for(other, edit):
    """`other` commits while `edit` waits for its lock."""
    locked = threading.Event()

    def hold():
        with transaction.atomic():
            other()
            locked.set()
            wait_until(is_awaited, 10)

    thread = in_thread(hold)
    assert locked.wait(10)
    try:
        return edit()
    finally:
        thread.join()


def test_edits_see_what_was_committed_while_they_waited(db_rig):
    scheduler, task = db_rig.scheduler, tasks.get()
    task.name = "Saved"
    for edit in (
        lambda: scheduler.pause("task"),
        task.save,
        lambda: tasks.bulk_update([task], ["retries"]),
        lambda: tasks.update_or_create(key="task", defaults={"retries": 2}),
        task.delete,
    ):
        while_waiting_for(lambda: scheduler.run_now("task"), edit)
    assert list(runs.values_list("task", "status")) == [(None, "cancelled")] * 5


def test_an_update_by_id_survives_a_rename(db_rig):
    by_id = tasks.filter(pk=tasks.get().pk)
    assert while_waiting_for(lambda: tasks.update(key="renamed"), lambda: by_id.update(retries=3)) == 1
    assert tasks.values_list("key", "retries").get() == ("renamed", 3)


def test_in_a_callers_snapshot_an_edit_is_right_or_the_database_refuses_it(db_rig):
    scheduler = db_rig.scheduler
    scheduler.run_now("task")
    second = scheduler.run_now("task")

    def meanwhile():
        scheduler.run_now("task")
        runs.filter(pk=second.id).update(status="succeeded")

    def remove():
        with transaction.atomic():
            assert runs.count() == 2
            in_thread(meanwhile).join()
            scheduler.remove("task")

    if connection.vendor == "postgresql":
        with pytest.raises(OperationalError, match="serialize"):
            remove()
        scheduler.remove("task")
    else:
        remove()
    assert list(runs.order_by("pk").values_list("status", flat=True)) == [
        "cancelled",
        "succeeded",
        "cancelled",
    ]
