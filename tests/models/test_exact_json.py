"""Values come back from the database as they were given."""

from django.db import connection
from django.db.models import Count, OuterRef, Subquery

from django_tickwheel import current_run, register
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from tests.models.helpers import dump, empty_tables, load

VALUE = {"zebra": [2**64 + 1, 10**400, 9088544342.689999, 1e23, 1.0e2, -0.0, 5e-324], "a": {"bb": 1, "c": 2}}
tasks, runs = PeriodicTask.objects.using("default"), TaskRun.objects.using("default")


@register
def echo(value):
    current_run().checkpoint(value)
    return repr(value)


def test_arguments_and_checkpoints(db_rig, tmp_path):
    db_rig.scheduler.add("one", echo, args=[VALUE], interval="1h")
    db_rig.scheduler.add("two", echo, args=[0], interval="1h")
    tasks.filter(key="two").update(args=[VALUE])
    db_rig.scheduler.enqueue(echo, kwargs={"value": VALUE})
    db_rig.start_node()
    db_rig.advance("1h")
    path = dump(tmp_path)
    for _ in range(2):
        assert repr(list(runs.values_list("result", "checkpoint"))) == repr([(repr(VALUE), VALUE)] * 3)
        assert repr([task.args for task in tasks.all()]) == repr([[VALUE]] * 2)
        empty_tables()
        load(path)


def test_they_can_be_queried_as_any_json(db_rig):
    for key, value in (("a", {"team": 7}), ("b", {"team": 7}), ("c", 1)):
        db_rig.scheduler.add(key, echo, kwargs={"value": value}, interval="1h")
    assert tasks.filter(kwargs={"value": {"team": 7}}).count() == 2
    assert tasks.filter(kwargs__value={"team": 7}).count() == 2
    assert tasks.filter(kwargs__value__team=7, kwargs__has_key="value").distinct().count() == 2
    assert len(tasks.distinct()) == len(tasks.annotate(Count("runs")).order_by("kwargs")) == 3
    assert sorted(count for _, count in tasks.values_list("kwargs").annotate(Count("pk"))) == [1, 2]
    assert len(tasks.values("kwargs").distinct().order_by("kwargs")) == 2
    assert tasks.values_list("kwargs__value", flat=True).get(key="a") == {"team": 7}
    if connection.vendor != "mysql":  # There, Django compares texts that are spaced differently.
        assert tasks.filter(kwargs__in=tasks.filter(key="a").values("kwargs")).count() == 2
    of_task = Subquery(tasks.filter(key=OuterRef("task_key")).values("kwargs"))
    assert AuditEntry.objects.using("default").annotate(now=of_task).get(task_key="c").now == {"value": 1}


def test_a_raw_query_reads_them(db_rig):
    db_rig.scheduler.add("one", echo, args=[VALUE], interval="1h")
    db_rig.scheduler.enqueue(echo, kwargs={"value": VALUE})
    [task] = tasks.raw("SELECT * FROM tickwheel_periodictask")
    [run] = runs.raw("SELECT * FROM tickwheel_taskrun")
    assert repr((task.args, task.kwargs, run.kwargs)) == repr(([VALUE], {}, {"value": VALUE}))
