"""`test_project_models` runs these, with the settings beside them."""

import pytest
from django.db import transaction
from django.db.models import F, ProtectedError

from django_tickwheel import InvalidTask
from django_tickwheel.models import AuditEntry, Calendar, PeriodicTask, TaskRun
from tests.models.billing.models import CalendarProxy, Invoice, TaskProxy, Team, TeamCalendar, TeamTask
from tests.models.helpers import HOURLY, at, dump, empty_tables, load, signals_of


@pytest.fixture
def team(db_rig):
    return Team.objects.create()


def actions(key):
    return list(AuditEntry.objects.filter(task_key=key).order_by("pk").values_list("action", flat=True))


def test_both_rows_of_a_subclass_are_written(team):
    with signals_of(TeamTask) as sent:
        task = TeamTask.objects.create(key="task", team=team, **HOURLY)
        task.credits, task.trigger_config = 5, "2h"
        task.save(update_fields=["credits"])
        assert TeamTask.objects.values_list("credits", "next_run_at").get() == (5, at("1h"))
        task.save()
    assert [details["created"] for name, details in sent if name == "post_save"] == [True, False, False]
    assert TeamTask.objects.filter(credits=5).update(credits=F("credits") - 4, retries=F("credits")) == 1
    assert TeamTask.objects.values_list("credits", "retries", "next_run_at").get() == (1, 5, at("2h"))
    task.credits, task.trigger_config = 7, "3h"
    assert TeamTask.objects.bulk_update([task], ["credits", "trigger_config"]) == 1
    assert TeamTask.objects.values_list("credits", "next_run_at").get() == (7, at("3h"))
    assert not TeamTask.objects.update_or_create(key="task", defaults={"credits": 8, "retries": 1})[1]
    with pytest.raises(InvalidTask):
        TeamTask.objects.update(credits=9, trigger_config="never")
    assert TeamTask.objects.values_list("credits", "retries").get() == (8, 1)
    with pytest.raises(ValueError, match="several tables"):
        TeamTask.objects.bulk_create([TeamTask(key="other", team=team, **HOURLY)])


@pytest.mark.parametrize("way", ["instance", "queryset", "parent", "cascade", "api"])
def test_a_subclass_is_removed_once_whichever_way_it_goes(db_rig, team, way):
    task = TeamTask.objects.create(key="task", team=team, **HOURLY)
    db_rig.scheduler.run_now("task")
    {
        "instance": task.delete,
        "queryset": TeamTask.objects.filter(runs__status="queued").delete,
        "parent": PeriodicTask.objects.get().delete,
        "cascade": team.delete,
        "api": lambda: db_rig.scheduler.remove("task"),
    }[way]()
    assert not PeriodicTask.objects.exists() and not TeamTask.objects.exists()
    assert actions("task") == ["added", "run_now", "removed"]
    assert TaskRun.objects.values_list("task", "status").get() == (None, "cancelled")


def test_keep_parents_leaves_the_task(team):
    TeamTask.objects.create(key="task", team=team, **HOURLY).delete(keep_parents=True)
    assert (PeriodicTask.objects.count(), TeamTask.objects.count(), actions("task")) == (1, 0, ["added"])


def test_a_proxy_is_the_sender_and_cascades_are_counted(db_rig):
    with signals_of(TaskProxy) as sent:
        task = TaskProxy.objects.create(key="task", **HOURLY)
        Invoice.objects.create(task=task)
        assert task.delete() == (2, {"billing.Invoice": 1, "billing.TaskProxy": 1})
    assert [name for name, _ in sent] == ["pre_save", "post_save", "pre_delete", "post_delete"]
    assert actions("task") == ["added", "removed"]


def test_subclasses_of_a_calendar(db_rig, team):
    calendar = TeamCalendar.objects.create(name="Closed", dates="2027-03-02", team=team)
    task = PeriodicTask.objects.create(key="task", exclude=["closed"], **HOURLY)
    with pytest.raises(InvalidTask, match="still excluded"), transaction.atomic():
        team.delete()
    task.delete()
    invoice = Invoice.objects.create(task=PeriodicTask.objects.create(key="b", **HOURLY), calendar=calendar)
    with pytest.raises(ProtectedError):
        CalendarProxy.objects.get().delete()
    invoice.delete()
    team.delete()
    assert not Calendar.objects.exists()
    assert actions("") == ["calendar", "calendar"]


@pytest.mark.parametrize(
    "options",
    [{}, {"natural_foreign": True}, {"natural_foreign": True, "natural_primary": True}, {"format": "xml"}],
    ids=str,
)
def test_a_projects_rows_follow_their_tasks(db_rig, team, tmp_path, options):
    calendar = Calendar.objects.create(pk=1, name="closed", dates="2027-12-24")
    for number, key in enumerate("abc", 1):
        task = TeamTask.objects.create(id=number, key=key, team=team, credits=number, **HOURLY)
        run = TaskRun.objects.get(pk=db_rig.scheduler.run_now(key).id)
        Invoice.objects.create(pk=number, task=task, run=run, calendar=calendar, subject=task)
    team.watched.set([1, 2])
    run_ids = list(TaskRun.objects.values_list("pk", flat=True))
    path = dump(tmp_path, "billing", "tickwheel", **options)
    Invoice.objects.all().delete()
    empty_tables()

    Calendar.objects.create(pk=1, name="ours")
    ours = TeamTask.objects.create(id=1, key="ours", team=team, credits=99, **HOURLY)
    Invoice.objects.create(pk=99, task=ours)
    TeamTask.objects.create(id=2, key="c", team=team, **HOURLY)
    for run_id in run_ids:
        TaskRun.objects.create(pk=run_id, task=ours, task_key="ours", scheduled_for=at(0), status="failed")
    for _ in range(2):
        load(path)
        assert dict(TeamTask.objects.values_list("key", "credits")) == {"a": 1, "b": 2, "c": 3, "ours": 99}
        assert sorted(team.watched.values_list("key", flat=True)) == ["a", "b"]
        invoices = Invoice.objects.exclude(pk=99).order_by("pk")
        assert [(i.task.key, i.run.task.key, i.calendar.name) for i in invoices] == [
            (key, key, "closed") for key in "abc"
        ]
        if "natural_primary" not in options:  # Django dumps a generic key as an id, which then means nothing.
            assert [invoice.subject.key for invoice in invoices] == ["a", "b", "c"]
