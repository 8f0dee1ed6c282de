"""Queues in the task form, the lists and the overview, and a function's defaults in the form."""

from datetime import timedelta

import pytest

from django_tickwheel import register
from django_tickwheel.functions import registry
from django_tickwheel.models import AuditEntry, Node
from tests.admin.browsing import WORK, Inputs, errors_of, overwrite, stored, text_of
from tests.shop.tasks import work

CHARGE = "tests.admin.test_queues.charge"


def charge():
    pass


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    """Only for these tests, as other tests' projects do not declare its queue."""
    for name in ("_by_path", "_by_target"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    register(charge, queue="payments", retries=3, timeout="5m", critical=True, max_instances=None)


def test_a_project_with_one_queue_is_not_shown_it_in_lists(rig, staff):
    task = rig.scheduler.add("job", work, interval="1h")
    rig.scheduler.run_now("job")
    for path in ("periodictask/", "taskrun/", f"periodictask/{task.id}/"):
        assert "default" not in staff.read(path)


def test_tasks_are_shown_and_filtered_by_queue(rig, queues, staff):
    assert errors_of(staff.add_task(queue="mail", priority=" 7 ")) == {}
    rig.scheduler.add("other", work, interval="1h")
    assert "Queue mail Priority 7" in staff.read(f"periodictask/{stored().pk}/")
    listing = staff.get("periodictask/", queue="mail")
    assert [task.key for task in listing.context["cl"].result_list] == ["job"]
    assert "mail priority 7" in text_of(listing)
    assert errors_of(staff.add_task(key="x", queue="pdf", priority="101")).keys() == {"queue", "priority"}


def test_a_queue_that_is_no_longer_declared_is_explained(rig, queues, staff):
    task = rig.scheduler.add("job", work, interval="1h")
    overwrite("job", queue="old")
    assert "Queue not declared" in staff.read("periodictask/", queue="old")
    assert "“old” is not declared" in staff.read(f"periodictask/{task.id}/")
    page = staff.edit_page()
    assert Inputs(page.text).values["queue"] == ["old"]
    assert "“old” is not declared" in text_of(page)
    assert "no queue named 'old'" in errors_of(staff.submit(page, name="New"))["queue"]
    assert errors_of(staff.submit(page, queue="mail")) == {}
    assert stored().queue == "mail"


def options():
    task = stored()
    return task.queue, task.retries, task.timeout, task.critical, task.max_instances


@pytest.mark.parametrize("drafted", [True, False])
def test_a_new_task_gets_its_functions_defaults(queues, staff, drafted):
    page = staff.start_task(CHARGE) if drafted else staff.get("periodictask/add/")
    assert ("Queue payments Retries 3 Timeout 5m" in text_of(page)) == drafted
    assert errors_of(staff.submit(page, function=CHARGE, key="job", interval="1h")) == {}
    assert options() == ("payments", 3, timedelta(minutes=5), True, None)


def test_what_is_typed_wins_even_if_it_is_the_usual_value(queues, staff):
    typed = {"queue": "default", "retries": "0", "timeout": "", "critical": None, "max_instances": "1"}
    assert errors_of(staff.add_task(CHARGE, **typed)) == {}
    assert options() == ("default", 0, None, False, 1)


def test_choosing_another_function_changes_only_what_was_not_typed(queues, staff):
    page = staff.submit(staff.start_task(CHARGE), retries="9", function=WORK, _draft="")
    assert errors_of(staff.submit(page, key="job", interval="1h")) == {}
    assert options() == ("default", 9, None, False, 1)

    assert errors_of(staff.submit(staff.edit_page(), function=CHARGE)) == {}
    assert (stored().function, *options()) == (CHARGE, "default", 9, None, False, 1)


def test_a_default_queue_that_is_not_declared_is_not_passed_over(staff):
    assert "no queue named 'payments'" in errors_of(staff.add_task(CHARGE))["queue"]


def test_the_overview_describes_each_queue(rig, queues, staff, staff_with):
    node = rig.start_node(queues=["default", "payments"])
    rig.scheduler.enqueue_many([{"function": work, "kwargs": {"seconds": 600}, "queue": "payments"}] * 5)
    rig.scheduler.enqueue(work, queue="mail")
    rig.advance(0)
    rig.clock.advance(rig.storage.config.overdue_after)
    rig.advance("1s")
    page = staff.read("cluster/")
    assert "payments Full 2 3 " in page
    assert "mail Unserved 0 1 " in page
    assert "No node No live node serves the queue 'mail'." in page
    assert "1/1m Set" in page
    assert "Serves default, payments" in page
    assert "default, payments" in staff.read("node/")
    assert "Queues: default, payments" in staff.read(f"node/{Node.objects.get().pk}/change/")
    assert node.name not in staff_with("view_periodictask").read("cluster/")


def test_a_queues_limit_is_changed_live_and_audited(rig, queues, staff, staff_with):
    def set_limit(limit, queue="payments"):
        return text_of(staff.client.get(staff.post("cluster/queue-limit/", queue=queue, limit=limit).url))

    assert "“payments” now runs at most 4 at once" in (page := set_limit(" 4 ", "Payments"))
    assert "In the settings: 2" in page
    entry = AuditEntry.objects.get()
    assert (entry.actor, entry.source, entry.changes) == ("admin", "admin", {"limit of payments": [2, 4]})

    assert "Give a whole number." in set_limit("many")
    assert "no queue named 'pdf'" in set_limit("1", "pdf")
    operator = staff_with("view_periodictask", "operate_periodictask")
    assert "queue-limit/" not in operator.get("cluster/").text
    assert operator.post("cluster/queue-limit/", queue="payments", limit="9").status_code == 403
    assert rig.scheduler.queues()["payments"].limit == 4

    assert "“payments” now has no limit" in set_limit("")
    assert rig.scheduler.queues()["payments"].limit is None
