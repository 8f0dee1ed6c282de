"""Edits beside another writer, on a database whose default isolation level is high."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.models import QuerySet

from django_tickwheel import InvalidTask
from django_tickwheel.models import Calendar, PeriodicTask, TaskRun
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


def test_calendars_are_added_and_edited_from_several_places_at_once(db_rig):
    scheduler = db_rig.scheduler
    scheduler.set_calendar("closed", dates=["2031-01-01"])
    scheduler.reset("task", work, interval="1h", exclude=["closed"])

    def edit(by_model):
        with closing(connection):
            for day in range(2, 20):
                scheduler.set_calendar(f"day {day}", dates=["2031-01-01"])
                if by_model:
                    Calendar.objects.filter(name="closed").update(dates=f"2031-01-{day:02}")
                else:
                    scheduler.set_calendar("closed", dates=[f"2031-02-{day:02}"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, [True, False, True, False]))
    assert Calendar.objects.using("default").count() == 19


def test_a_calendar_that_appears_meanwhile_is_not_overwritten(db_rig):
    rows = QuerySet(Calendar, using="default")

    def racing(name, add, refusal):
        other = Calendar(name=name, dates="2031-01-01", declared_in="shop/tasks.py")

        def declare_meanwhile(execute, sql, *args):
            if sql.startswith(("INSERT", "UPDATE")) and Calendar._meta.db_table in sql and not other.pk:
                in_thread(lambda: rows.bulk_create([other])).join()
            return execute(sql, *args)

        with connection.execute_wrapper(declare_meanwhile), pytest.raises(refusal):
            add(name=name, dates="2031-02-02")
        return rows.values_list("dates", "declared_in").get(name=name)

    assert racing("created", Calendar.objects.create, IntegrityError) == ("2031-01-01", "shop/tasks.py")
    assert racing("set", db_rig.scheduler.set_calendar, InvalidTask) == ("2031-01-01", "shop/tasks.py")
