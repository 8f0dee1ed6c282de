import time

import pytest

from tests.processes.project import now

SOON = "timezone.now() + timedelta(seconds=1)"
NOTE = "'shop.tasks.note'"
BY_API = [
    f"scheduler.add('added', {NOTE}, at={SOON})",
    f"scheduler.reset('edited', {NOTE}, at={SOON}, args=['new'])",
    "scheduler.remove('removed')",
]
BY_ORM = [
    f"PeriodicTask.objects.create(key='added', function={NOTE}, trigger='date', trigger_config=str({SOON}))",
    "PeriodicTask.objects.filter(key='edited').update(args=['new'])",
    "PeriodicTask.objects.get(key='removed').delete()",
]


@pytest.mark.parametrize("edits", [BY_API, BY_ORM], ids=["api", "orm"])
def test_they_reach_sleeping_nodes_and_nothing_stale_fires(project, edits):
    project.nodes("", "")
    project.add("far", "note", interval="1h")
    for key in ("removed", "edited"):
        project.call(f"scheduler.add({key!r}, {NOTE}, at={SOON}, args=['old'])")
    time.sleep(0.3)  # for the nodes to load what is about to change
    project.call(f"[{', '.join(edits)}]")
    edited_at = now()

    assert project.ended("added").status == "succeeded"
    project.ended("edited")
    assert project.starts("edited")
    # On a machine slow enough for the old instant to come first, it was right to run.
    late = [start for start in project.written("starts") if start.instant > edited_at + 100_000]
    assert {(start.key, start.label) for start in late} <= {("added", ""), ("edited", "new")}


def test_a_row_held_by_a_long_transaction_delays_only_its_task(project):
    if project.site.database_url.startswith("sqlite"):
        pytest.skip("SQLite has one write lock for the whole database.")
    project.nodes("", "")
    project.add_canary()
    project.add_canary("held")
    project.started("held")
    project.call("(block := transaction.atomic()).__enter__()")
    try:
        project.call("PeriodicTask.objects.select_for_update().get(key='held')")
        held_at = now()
        project.catches_up(seconds=1)
        assert all(start.instant < held_at + 100_000 for start in project.starts("held"))
    finally:
        project.call("block.__exit__(None, None, None)")
    project.catches_up("held")
    project.assert_each_instant_once("held")
    project.assert_each_instant_once()
