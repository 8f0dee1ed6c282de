import re
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from django_tickwheel import acting_as
from django_tickwheel.admin.activity import charts
from django_tickwheel.models import AuditEntry, Calendar, Node, TaskRun
from tests.admin.browsing import overwrite, stored
from tests.admin.functions import typed
from tests.shop.tasks import send_report, work

NO_SCHEDULER = "No scheduler is running, so no task will run. Start one with python manage.py runscheduler."


def every_page(key="job"):
    task, run = stored(key).pk, TaskRun.objects.first().pk
    calendar, entry = Calendar.objects.first().pk, AuditEntry.objects.first().pk
    return [
        "cluster/timeline/",
        *("cluster/", "periodictask/", "periodictask/add/", "taskrun/", "node/", "auditentry/", "calendar/"),
        *(f"periodictask/{task}/{page}" for page in ("", "change/", "delete/", "backfill/")),
        *(f"taskrun/{run}/change/", f"calendar/{calendar}/change/", f"auditentry/{entry}/change/"),
    ]


@pytest.fixture
def pages(rig):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    rig.scheduler.add("job", work, interval="1h")
    rig.scheduler.run_now("job")
    return every_page()


def test_every_page_says_when_no_scheduler_is_running(rig, staff, pages):
    for path in ["", *pages]:
        assert NO_SCHEDULER in staff.read(path), path
    node = rig.start_node()
    rig.advance("1s")
    assert "runscheduler" not in staff.read("cluster/")
    rig.kill(node)
    rig.advance("1m")
    assert NO_SCHEDULER in staff.read("cluster/")
    assert "Silent" in staff.read("node/")


def test_a_heartbeat_from_a_wrong_clock_is_not_shown_as_live(rig, staff):
    rig.start_node()
    rig.advance("1s")
    assert "Live" in staff.read("node/")
    Node.objects.update(heartbeat_at=F("heartbeat_at") + timedelta(days=365))
    for path in ("node/", "cluster/"):
        assert "Silent" in staff.read(path)


def test_a_hung_dispatch_loop_shows_with_its_overdue_tasks(rig, staff):
    rig.scheduler.add("job", work, interval="5s")
    node = rig.start_node()
    rig.advance("1s")
    node.parts.remove("dispatcher")
    rig.advance("70s")
    page = staff.read("cluster/")
    for words in ("has stopped starting runs", "Not dispatching", "job It was due 1 min 6 s ago ."):
        assert words in page
    assert "Active Overdue" in staff.read("periodictask/", health="overdue")


def test_on_memory_storage_every_page_says_so_and_changes_nothing(staff, pages, settings):
    settings.TICKWHEEL = {"STORAGE": "memory"}
    for path in ["", *pages]:
        assert "the admin cannot manage them" in staff.read(path), path
    staff.post(f"periodictask/{stored().pk}/pause/")
    assert stored().state == "active"


def test_users_text_stays_text_and_no_page_has_inline_script_or_style(rig, staff):
    text = "<i onfocus=x>'\"&{{ 7 }}</i>"
    rig.scheduler.set_calendar(text, dates="12-24")
    with acting_as(text):
        rig.scheduler.add(text, typed, kwargs={"text": text}, cron="@daily", exclude=[text])
        rig.scheduler.run_now(text)
        rig.scheduler.pause(text, text)
    overwrite(text, problem=text, consecutive_failures=1)
    texts = dict.fromkeys(("reason", "error", "output", "result", "node", "remote_id"), text)
    TaskRun.objects.update(status="running", **texts)

    responses = [staff.get(path) for path in every_page(text)]
    responses += [
        staff.get("taskrun/", task=stored(text).pk, q=text),
        staff.act("delete_selected", [stored(text).pk]),
    ]
    staff.post(f"periodictask/{stored(text).pk}/run/")
    responses += [staff.get("node/"), staff.post("periodictask/draft/", trigger="cron", cron=text)]
    for response in responses:
        assert response.status_code == 200
        assert "<i onfocus" not in response.text
        assert not re.search(r"<style|\sstyle=|<script(?![^>]*\ssrc=)|\son\w+=\"", response.text)
    assert sum("&lt;i onfocus" in response.text for response in responses) >= 15


def test_queries_and_page_size_do_not_grow_with_the_tables(rig, staff, pages):
    def costs():
        found = {}
        for path in pages:
            with CaptureQueriesContext(connection) as queries:
                size = len(staff.get(path).content)
            found[path] = len(queries), size
        return found

    def grow(numbers):
        tasks = rig.scheduler.add_many({"key": f"k{n:03}", "function": work, "at": rig.now} for n in numbers)
        times = dict.fromkeys(("scheduled_for", "started_at", "finished_at"), stored().created_at)
        owners = [task.id for task in tasks] + [stored().pk] * len(tasks)
        TaskRun.objects.bulk_create(TaskRun(task_id=pk, status="succeeded", **times) for pk in owners)

    grow(range(100))
    staff.get("periodictask/add/")
    before = costs()
    grow(range(100, 300))
    for path, (queries, size) in costs().items():
        assert queries <= before[path][0] <= 80, path
        assert size < before[path][1] * 1.05, path


@pytest.fixture
def history(rig):
    rig.scheduler.add("good", send_report, name="Weekly report", args=[7], interval="10m")
    rig.scheduler.add("bad", work, kwargs={"fail": True}, interval="20m", retries=1, retry_delay="1s")
    rig.scheduler.add("slow", work, kwargs={"seconds": 9}, interval="2s", start_time="2027-03-01 12:30:00Z")
    rig.start_node()
    rig.advance("30m3s")


def test_the_overview_and_the_task_pages_tell_what_happened(staff, history, monkeypatch):
    page = staff.read("cluster/")
    for words in (
        *("Active tasks 3", "Running 1", "Failing 1", "Skipped 1", "Lateness"),
        *("Succeeded 3 Skipped or missed 1 Failed 2", "bad It failed 10 min 2 s ago"),
        *("Running now slow", "Weekly report Every 10 minutes", "1 running, 16 workers"),
    ):
        assert words in page

    listing = staff.get("periodictask/")
    assert 'aria-label="Succeeded, Succeeded, Succeeded"' in listing.text
    assert "Every 20 minutes Active 1 failure in 9 min 57 s Failed 10 min 2 s ago" in staff.read(
        "periodictask/"
    )

    task = staff.get(f"periodictask/{stored('good').pk}/")
    assert (task.context["success_rate"], len(task.context["upcoming"])) == (100, 5)
    assert task.text.count('<rect class="tw-succeeded"') == 3
    assert "Success rate 0% 0 of the last 2" in staff.read(f"periodictask/{stored('bad').pk}/")

    monkeypatch.setattr(charts, "MOST_COUNTED", 3)
    assert "too many runs to count" in staff.read("cluster/", period="hour")


def test_the_run_page_tells_how_and_why(staff, history):
    def page(**which):
        return staff.read(f"taskrun/{TaskRun.objects.filter(**which).first().pk}/change/")

    assert "Report for team 7" in page(task_key="good")
    assert '"team": 7' in page(task_key="good")
    for words in ("ValueError: It broke.", "Attempts at this instant Attempt 1", "Attempt 2"):
        assert words in page(status="failed", attempt=2)
    assert TaskRun.objects.get(status="skipped").reason in page(status="skipped")
    TaskRun.objects.filter(status="running").update(progress=[1500, 4000])
    assert "1,500 of 4,000" in page(status="running")
    assert (
        staff.get("taskrun/999999/change/").status_code
        == staff.get("periodictask/999999/").status_code
        == 302
    )
