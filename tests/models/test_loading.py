"""`loaddata` into a site that has rows of its own."""

import json

import pytest

from django_tickwheel.models import Alert, AuditEntry, Calendar, Cluster, Node, PeriodicTask, TaskRun
from tests.models.helpers import HOURLY, at, dump, empty_tables, load
from tests.shop.tasks import follow_script, work
from tests.support.rig import after

MODELS = (PeriodicTask, Calendar, TaskRun, AuditEntry, Alert, Node, Cluster)
tasks, runs = PeriodicTask.objects.using("default"), TaskRun.objects.using("default")


def contents():
    found = {model: list(model.objects.using("default").order_by("pk").values()) for model in MODELS}
    for task in found[PeriodicTask]:
        del task["revision"]
    return found


def fill_site(rig, key):
    node = rig.start_node()
    Calendar.objects.create(name=key, dates="2027-12-24")
    rig.scheduler.add(key, work, interval="1h", exclude=[key], critical=True)
    job = rig.scheduler.enqueue(follow_script, ["later 5h", key])
    rig.advance("1h")
    rig.stop(node)
    run = rig.scheduler.run_now(key)
    Alert.objects.create(created_at=at(0), kind="task_critical", task_key=key, run_id=run.id)
    return job


def test_a_dump_is_whole_in_an_empty_database_and_loading_it_again_changes_nothing(db_rig, tmp_path):
    fill_site(db_rig, "ours")
    Cluster.objects.update_or_create(pk=1, defaults={"max_concurrency": 3, "concurrency_policy": "queue"})
    before, path = contents(), dump(tmp_path, format="xml")
    empty_tables()
    for _ in range(2):
        load(path)
        assert contents() == before


@pytest.mark.parametrize("order", [list, reversed])
def test_another_sites_dump_overwrites_nothing(db_rig, tmp_path, order):
    fill_site(db_rig, "theirs")
    Cluster.objects.update_or_create(pk=1, defaults={"max_concurrency": 3, "concurrency_policy": "queue"})
    theirs, path = contents(), dump(tmp_path)
    empty_tables()
    fill_site(db_rig, "ours")
    ours = contents()
    # Give each dumped row the id of one of ours, as two new sites would have it.
    ids = {
        model._meta.label_lower: {a["id"]: b["id"] for a, b in zip(theirs[model], ours[model], strict=False)}
        for model in MODELS
    }
    rows = json.loads(path.read_text())
    for row in rows:
        row["pk"] = ids.get(row["model"], {}).get(row["pk"], row["pk"])
        for name, model in (("task", "periodictask"), ("first_attempt_id", "taskrun"), ("run_id", "taskrun")):
            if row["fields"].get(name):
                row["fields"][name] = ids[f"tickwheel.{model}"][row["fields"][name]]
    path.write_text(json.dumps(list(order(rows))))

    load(path)
    loaded = contents()
    load(path)

    assert contents() == loaded
    for model in MODELS:
        assert all(row in loaded[model] for row in ours[model])
        assert len(loaded[model]) == len(ours[model]) + (0 if model is Cluster else len(theirs[model]))
    assert set(runs.exclude(origin="job").values_list("task__key", "task_key")) == {
        ("ours", "ours"),
        ("theirs", "theirs"),
    }
    retry = runs.get(attempt=2, args__icontains="theirs")
    assert runs.get(pk=retry.first_attempt_id).args == retry.args
    assert runs.get(pk=Alert.objects.using("default").get(task_key="theirs").run_id).task_key == "theirs"


def test_a_hand_written_fixture_in_any_order(db_rig, tmp_path):
    ours = PeriodicTask.objects.create(key="ours", critical=True, **HOURLY)
    calendar = Calendar.objects.create(name="ours")
    fields = HOURLY | {"key": "new", "trigger_config": "1d", "timezone": "UTC", "exclude": ["Closed"]}
    first, second = tmp_path / "tasks.json", tmp_path / "calendars.json"
    first.write_text(json.dumps([{"model": "tickwheel.periodictask", "pk": ours.pk, "fields": fields}]))
    fields = {"name": "CLOSED", "dates": "2027-03-02"}
    second.write_text(json.dumps([{"model": "tickwheel.calendar", "pk": calendar.pk, "fields": fields}]))
    for _ in range(2):
        load(first, second)
        assert dict(tasks.values_list("key", "next_run_at")) == {"ours": at("1h"), "new": at("2d")}
        assert Calendar.objects.using("default").count() == 2


@pytest.mark.parametrize(
    "trigger", [{"interval": "1h"}, {"repeat_after": "1h"}, {"at": after("1h")}], ids=str
)
@pytest.mark.parametrize("since", ["renamed", "removed", "pruned"])
def test_an_older_dump_repeats_nothing(db_rig, calls, tmp_path, trigger, since):
    db_rig.scheduler.add("task", work, misfire="all", **trigger)
    db_rig.scheduler.run_now("task")
    path = dump(tmp_path)
    db_rig.advance("1s")
    node = db_rig.start_node()
    db_rig.advance("150m")
    db_rig.stop(node)
    {
        "renamed": lambda: tasks.update(key="between") and tasks.update(key="renamed"),
        "removed": tasks.all().delete,
        "pruned": runs.all().delete,
    }[since]()
    calls.clear()
    load(path)
    db_rig.start_node()
    db_rig.advance("1m")
    assert [instant for _, instant, _ in calls if instant <= after("150m")] == []
    assert tasks.get().key == "task"
