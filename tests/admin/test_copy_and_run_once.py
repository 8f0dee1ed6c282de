from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from tests.admin.browsing import errors_of, stored
from tests.shop.tasks import send_report

REPORT = "tests.shop.tasks.send_report"


def test_a_copy_has_every_option_but_the_key_and_name(rig, staff):
    options = {
        "cron": "@weekly",
        "timezone": "Asia/Tokyo",
        "retries": 2,
        "end_time": "2028-01-01",
        "name": "Report",
    }
    original = rig.scheduler.add("job", send_report, args=[7], **options).options
    rig.scheduler.pause("job")
    page = staff.get("periodictask/add/", copy=stored().pk)
    assert errors_of(staff.submit(page)) == {}
    assert rig.scheduler.get("report-copy").options == original | {
        "key": "report-copy",
        "name": "Report (copy)",
    }
    assert stored("report-copy").state == "paused"

    assert errors_of(staff.submit(page, key="other", arg_team="8", paused=None)) == {}
    assert (stored("other").kwargs, stored("other").state) == ({"team": 8}, "active")
    assert rig.scheduler.get("job").options == original


def test_copying_needs_sight_of_the_original(rig, staff, staff_with):
    rig.scheduler.add("job", send_report, args=[7], interval="1h")
    adder, query = staff_with("add_periodictask"), f"?copy={stored().pk}"
    assert adder.get("periodictask/add/", copy=stored().pk).status_code == 403
    assert adder.post(f"periodictask/draft/{query}").status_code == 403
    assert staff.get("periodictask/add/", copy="x").status_code == 404


def test_a_function_is_run_once_with_typed_arguments_and_on_record(rig, staff):
    page = staff.get("periodictask/run-once/", function=REPORT)
    assert list(staff.submit(page, arg_team="seven").context["form"].errors) == ["arg_team"]
    assert not TaskRun.objects.exists()

    response = staff.submit(page, arg_team="7", arg_budget="19.90")
    rig.start_node()
    rig.advance("2s")
    run, entry = TaskRun.objects.get(), AuditEntry.objects.get()
    assert (run.status, run.kwargs) == ("succeeded", {"team": 7, "budget": "19.90"})
    assert f"/taskrun/{run.pk}/" in response.url
    assert (entry.actor, entry.source, entry.changes) == ("admin", "admin", {"run": [None, run.pk]})
    assert not PeriodicTask.objects.exists()


def test_a_function_that_is_run_once_says_who_started_it(rig, staff, monkeypatch):
    page, now = staff.get("periodictask/run-once/", function=REPORT), rig.clock.now
    monkeypatch.setattr(rig.clock, "now", lambda: rig.clock.advance(1) or now())  # A real clock moves.
    staff.submit(page, arg_team="7")
    assert "Started by admin (Admin)" in staff.read(f"taskrun/{TaskRun.objects.get().pk}/change/")


def test_running_once_needs_both_adding_and_operating(staff_with):
    typed = {"function": REPORT, "arg_team": "7"}
    for codename in ("add_periodictask", "operate_periodictask"):
        user = staff_with("view_periodictask", codename)
        assert "Run a function once" not in user.read("periodictask/")
        assert user.post("periodictask/run-once/", **typed).status_code == 403
        assert user.post("periodictask/run-once/draft/", **typed).status_code == 403
    user = staff_with("view_periodictask", "add_periodictask", "operate_periodictask")
    assert "Run a function once" in user.read("periodictask/")
    assert user.post("periodictask/run-once/", **typed).status_code == 302
    assert TaskRun.objects.count() == 1
