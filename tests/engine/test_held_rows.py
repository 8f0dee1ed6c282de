"""A run's row that another transaction holds, as a checkpoint does, delays only its own task."""

from contextlib import closing, contextmanager

import pytest
from django.db import connection, connections

from django_tickwheel.models import TaskRun
from tests.shop.tasks import work
from tests.support.rig import after

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one writer at a time."),
    pytest.mark.own_session,
]


@pytest.fixture(autouse=True)
def short_waits(db_rig):
    """The rig's node uses the test's connection, which lacks the limits of a node's own."""
    is_mysql = connection.vendor == "mysql"
    connection.cursor().execute("SET innodb_lock_wait_timeout = 1" if is_mysql else "SET lock_timeout = 10")
    db_rig.scheduler.add("other", work, interval="1s")
    yield
    connection.close()


@contextmanager
def holding(run):
    with closing(connections.create_connection("default")) as holder, holder.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SELECT id FROM tickwheel_taskrun WHERE id = %s FOR UPDATE", [run.id])
        yield
        cursor.execute("ROLLBACK")


def test_replacing_it_waits_while_other_tasks_go_on(db_rig):
    db_rig.scheduler.add("task", work, kwargs={"seconds": 60}, interval="3s", overlap="replace")
    run = db_rig.scheduler.run_now("task")
    db_rig.start_node()
    db_rig.advance("1s")
    with holding(run):
        db_rig.advance("4.5s")
    assert len(db_rig.runs("other", "succeeded")) == 5
    db_rig.advance("1.4s")
    assert TaskRun.objects.get(pk=run.id).cancel_requested


@pytest.mark.parametrize("routine", [True, False])
def test_its_outcome_meets_the_lock_at_most_once(db_rig, caplog, routine):
    db_rig.expects_errors = True
    db_rig.scheduler.add("task", work, kwargs={"seconds": 2}, at=db_rig.now if routine else after("1d"))
    if not routine:
        db_rig.scheduler.run_now("task")
    db_rig.start_node()
    db_rig.advance("1s")
    with holding(TaskRun.objects.get(task_key="task")):
        db_rig.advance("4.5s")
    assert len([record for record in caplog.records if "cannot dispatch" in record.getMessage()]) <= 1
    db_rig.advance("1s")
    assert db_rig.runs("task")[0].status == "succeeded"
