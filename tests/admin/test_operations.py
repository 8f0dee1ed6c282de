import pytest

from django_tickwheel.admin.tasks import operations
from django_tickwheel.errors import InvalidTask
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from tests.admin.browsing import ROOT, overwrite, stored, text_of
from tests.shop.tasks import work
from tests.support.rig import NOON, after


@pytest.mark.parametrize("bulk", [False, True])
def test_a_pause_over_an_instant_is_no_outage(rig, staff, calls, bulk):
    def press(name):
        staff.act(f"{name}_selected", [pk]) if bulk else staff.post(f"periodictask/{pk}/{name}/")

    pk = rig.scheduler.add("job", work, cron="0 17 * * *", timezone="UTC").id
    rig.start_node()
    press("run")
    assert not calls  # nothing runs inside the request
    rig.advance("4h")
    press("pause")
    rig.advance("2h")
    press("resume")
    rig.advance("1s")
    assert rig.history() == [("succeeded", NOON)]
    assert rig.scheduler.get("job").next_run_at == after("1d5h")


def test_the_audit_trail_shows_who_did_what(rig, staff):
    pk = rig.scheduler.add("job", work, interval="1h").id
    staff.act("pause_selected", [pk])
    rig.scheduler.reset("job", work, interval="2h")
    staff.post(f"periodictask/{pk}/resume/")
    staff.post(f"periodictask/{pk}/pause/", note="Until the audit")
    staff.submit(staff.edit_page(), retries="2")

    assert list(AuditEntry.objects.order_by("pk").values_list("action", "source", "actor"))[1:3] == [
        ("paused", "admin", "admin"),
        ("changed", "api", ""),
    ]
    for page in staff.read(f"periodictask/{pk}/"), staff.read("auditentry/", task_key="job"):
        for words in ("admin (Admin)", "trigger_config 1h → 2h", "retries 0 → 2", "Until the audit"):
            assert words in page


@pytest.mark.parametrize(
    ("target", "lands_on"),
    [
        (f"{ROOT}periodictask/?q=j", f"{ROOT}periodictask/?q=j"),
        ("//example.invalid/", f"{ROOT}periodictask/"),
    ],
)
def test_a_button_returns_to_its_page_and_never_leaves_the_site(rig, staff, target, lands_on):
    pk = rig.scheduler.add("job", work, interval="1h").id
    assert staff.post(f"periodictask/{pk}/pause/", next=target).url == lands_on


def test_select_all_acts_on_every_match_and_no_other(rig, staff, monkeypatch):
    rig.scheduler.add_many({"key": f"job-{n}", "function": work, "interval": "1h"} for n in range(60))
    other = rig.scheduler.add("other", work, interval="1h").id

    def act(action, **more):
        data = {"action": action, "_selected_action": [other], "select_across": "1", **more}
        return staff.client.post(f"{ROOT}periodictask/?q=job", data, follow=True)

    assert "Paused 60 tasks." in text_of(act("pause_selected"))
    monkeypatch.setattr(operations, "MOST_RUN_AT_ONCE", 59)
    assert "Nothing was queued" in text_of(act("run_selected"))
    assert not TaskRun.objects.exists()
    assert "and 40 more" in text_of(act("delete_selected"))
    assert "Deleted 60 tasks." in text_of(act("delete_selected", post="yes"))
    assert PeriodicTask.objects.get().state == "active"


def test_deleting_a_task_keeps_its_runs_and_does_not_list_them(rig, staff_with, staff):
    pk = rig.scheduler.add("job", work, interval="1h").id
    run = rig.scheduler.run_now("job")
    remover = staff_with("delete_periodictask")
    confirmation = remover.read(f"periodictask/{pk}/delete/")
    assert "Past runs are kept" in confirmation
    assert f"job #{run.id}" not in confirmation

    remover.post(f"periodictask/{pk}/delete/", post="yes")
    assert not PeriodicTask.objects.exists()
    assert f"job #{run.id}" in staff.read("taskrun/", q="job")
    assert "Run again" not in staff.read(f"taskrun/{run.id}/change/")
    again = staff.client.post(f"{ROOT}taskrun/{run.id}/again/", follow=True)
    assert "has been removed" in text_of(again)


def test_a_declared_task_is_read_only_but_can_be_operated(rig, staff):
    pk = rig.scheduler.add("job", work, interval="1h").id
    overwrite("job", declared_in="shop/tasks.py:12")
    page = staff.get(f"periodictask/{pk}/change/")
    assert "Declared in code, at shop/tasks.py:12" in text_of(page)
    assert 'name="interval"' not in page.text
    for view in ("change", "delete", "draft"):
        assert staff.post(f"periodictask/{pk}/{view}/", post="yes", name="Other").status_code == 403
    assert "Deleted 0 tasks" in text_of(staff.act("delete_selected", [pk], post="yes"))

    staff.post(f"periodictask/{pk}/pause/")
    staff.post(f"periodictask/{pk}/run/")
    assert (stored().state, stored().runs.using("default").unfinished().count()) == ("paused", 1)
    staff.post(f"periodictask/{pk}/resume/")
    assert stored().state == "active"


def test_backfill_counts_first_and_queues_on_confirming(rig, staff, calls):
    pk = rig.scheduler.add("job", work, cron="0 9 * * *", timezone="Asia/Tokyo").id
    path = f"periodictask/{pk}/backfill/"
    assert "The end is before the start." in staff.read(
        path, start="2027-02-20T00:00", end="2027-02-01T00:00"
    )
    assert "History is kept only since" in staff.read(path, start="2026-12-01T00:00", end="2027-02-01T00:00")
    span = {"start": "2027-02-20T09:00", "end": "2027-02-22T09:00"}
    assert "3 instants to run" in staff.read(path, **span)
    assert not TaskRun.objects.exists()

    staff.post(path, **span)
    rig.start_node()
    rig.advance("1s")
    assert [(at.day, at.hour) for _key, at, _attempt in calls] == [(20, 0), (21, 0), (22, 0)]
    assert "3 more are left out" in staff.read(path, **span)
    assert "3 instants to run" in staff.read(path, rerun="on", **span)


def test_a_backfill_past_the_history_is_refused_in_the_callers_own_words(rig, staff):
    pk = rig.scheduler.add("job", work, cron="0 9 * * *").id
    span = {"start": "2026-12-01", "end": "2026-12-02"}
    form = staff.get(f"periodictask/{pk}/backfill/", **span).context["form"]
    assert form.errors["start"][0].endswith(f"may have run. To include them, tick “{form['force'].label}”.")
    with pytest.raises(InvalidTask, match="To include them, add force=True"):
        rig.scheduler.backfill("job", **span)


def test_cancel_and_run_again(rig, staff):
    rig.scheduler.add("job", work, kwargs={"seconds": 60}, interval="1h")
    first, second = rig.scheduler.run_now("job"), rig.scheduler.run_now("job")
    rig.start_node()
    rig.advance("1s")
    staff.act("cancel_selected", [second.id], "taskrun")
    staff.post(f"taskrun/{first.id}/cancel/")
    assert "Cancelling" in staff.read(f"taskrun/{first.id}/change/")
    rig.advance("2s")
    assert set(TaskRun.objects.values_list("status", flat=True)) == {"cancelled"}

    response = staff.post(f"taskrun/{first.id}/again/")
    staff.act("run_selected_again", [second.id], "taskrun")
    again, _ = TaskRun.objects.filter(
        status="queued", scheduled_for=TaskRun.objects.first().scheduled_for
    ).order_by("pk")
    assert response.url == f"{ROOT}taskrun/{again.pk}/change/"


def test_the_global_limit_is_set_in_place(rig, staff):
    def set_limit(runs, policy):
        page = staff.client.post(
            f"{ROOT}cluster/limit/", {"max_concurrency": runs, "policy": policy}, follow=True
        )
        stats = rig.scheduler.stats()
        return stats.max_concurrency, stats.concurrency_policy, "whole number" in text_of(page)

    assert set_limit("4", "skip") == (4, "skip", False)
    assert set_limit("lots", "block") == (4, "skip", True)
    assert set_limit("", "block") == (None, "block", False)
    assert AuditEntry.objects.filter(action="limit", actor="admin").count() == 2
