"""The project's transactions, while another connection commits as a node would."""

from contextlib import closing

import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, connection, transaction
from django.db.models.functions import Now

from django_tickwheel import scheduler
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database import sqlite_transactions
from tests.shop.tasks import work
from tests.support.databases import connect

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "sqlite", reason="needs SQLite"),
]

NODE_COMMITS = "UPDATE tickwheel_periodictask SET consecutive_failures = consecutive_failures + 1"


@pytest.fixture
def other():
    scheduler.add("tick", work, cron="@daily")
    Group.objects.create(name="first")
    with closing(connect(f"sqlite:///{connection.settings_dict['NAME']}")) as other:
        other.executescript("PRAGMA journal_mode = WAL; PRAGMA busy_timeout = 0")
        yield other


def names():
    return sorted(Group.objects.values_list("name", flat=True))


@pytest.mark.parametrize(
    "read",
    [
        names,
        lambda: PeriodicTask.objects.using("default").get(),
        lambda: list(Group.objects.annotate(now=Now()).order_by("?")),
        lambda: [Group.objects.filter(pk=pk).exists() for pk in range(5)],
    ],
    ids=["plain", "a task", "chance and time", "repeated"],
)
def test_a_transaction_reads_without_the_lock_and_may_then_write(other, monkeypatch, read):
    monkeypatch.setattr(sqlite_transactions, "_MOST_REPEATS", 2)
    with transaction.atomic():
        read()
        other.execute(NODE_COMMITS)
        Group.objects.create(name="second")
        assert other.execute("SELECT count(*) FROM auth_group").fetchone() == (1,)
    assert names() == ["first", "second"]


def test_rows_that_it_has_not_read_may_change(other):
    with transaction.atomic():
        group = Group.objects.get(name="first")
        other.execute("INSERT INTO auth_group (name) VALUES ('theirs')")
        group.name = "ours"
        group.save()
    assert names() == ["ours", "theirs"]


@pytest.mark.parametrize(
    "groups", [Group.objects.all(), Group.objects.order_by("?")], ids=["plain", "chance"]
)
def test_no_update_is_lost_however_often_it_tries(other, groups):
    with transaction.atomic():
        group = groups.first()
        other.execute("UPDATE auth_group SET name = 'theirs'")
        group.name += " and ours"
        for _ in range(2):
            with pytest.raises(OperationalError, match="database is locked"), transaction.atomic():
                group.save()
        other.execute(NODE_COMMITS)
    Group.objects.create(name="later")
    assert names() == ["later", "theirs"]


def test_savepoints_and_the_rollback_still_hold(other):
    with transaction.atomic():
        names()
        with transaction.atomic():
            other.execute(NODE_COMMITS)
            Group.objects.create(name="inner")
            transaction.set_rollback(True)
        Group.objects.create(name="outer")
        assert names() == ["first", "outer"]
        transaction.set_rollback(True)
    assert names() == ["first"]


def test_it_gives_up_on_a_lock_that_is_never_released(other):
    connection.cursor().execute("PRAGMA busy_timeout = 10")
    with pytest.raises(OperationalError, match="database is locked"), transaction.atomic():
        names()
        other.execute("BEGIN IMMEDIATE")
        Group.objects.create(name="second")
    other.rollback()
    connection.close()
    assert names() == ["first"]


@pytest.mark.parametrize(
    "rename_all", [transaction.atomic, lambda function: function], ids=["atomic", "bare"]
)
def test_writing_while_iterating(other, rename_all):
    Group.objects.bulk_create(Group(name=str(number)) for number in range(6))

    @rename_all
    def rename():
        for index, group in enumerate(Group.objects.order_by("pk").iterator(chunk_size=2)):
            if index == 0:
                other.execute(NODE_COMMITS)
            Group.objects.filter(pk=group.pk).update(name=f"{group.name}!")

    rename()
    assert names() == ["0!", "1!", "2!", "3!", "4!", "5!", "first!"]


def test_no_row_of_an_iterator_of_parameters_is_lost(other):
    with transaction.atomic(), connection.cursor() as cursor:
        names()
        other.execute(NODE_COMMITS)
        cursor.executemany("INSERT INTO auth_group (name) VALUES (%s)", ([name] for name in "ab"))
    assert names() == ["a", "b", "first"]


def test_an_edit_works_on_the_task_as_it_is_now(other):
    with transaction.atomic():
        names()
        other.execute(NODE_COMMITS)
        scheduler.pause("tick")
    assert other.execute("SELECT state, consecutive_failures FROM tickwheel_periodictask").fetchall() == [
        ("paused", 1)
    ]


def test_on_memory_storage_the_connection_is_left_alone(settings):
    settings.TICKWHEEL = {"STORAGE": "memory"}
    with closing(connection.copy()) as fresh:
        fresh.ensure_connection()
        assert (fresh.transaction_mode, fresh.execute_wrappers) == (None, [])
