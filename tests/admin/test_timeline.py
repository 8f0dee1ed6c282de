"""The timeline, a task's days and the overview's chart. The rig starts on Monday 2027-03-01 at 12:00 UTC."""

import html
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from django_tickwheel.admin.activity import charts, coming, outcomes
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import TaskRun
from tests.admin.browsing import overwrite, stored, text_of
from tests.admin.functions import EveryNthHour
from tests.shop.tasks import work


@pytest.fixture(autouse=True)
def zone():
    with timezone.override("Asia/Kathmandu"):  # It is 5 h 45 min ahead.
        yield


def lanes(staff, **query):
    page = staff.get("cluster/timeline/", **query)
    return {task.key: titles(marks) for task, _words, marks, _cut in page.context["rows"]}


def titles(marks):
    return [
        " ".join(html.unescape(title).replace("\N{EN DASH}", "-").split())
        for title in re.findall("<title>(.*?)</title>", marks, re.S)
    ]


def days(staff, key="job", **query):
    grid = staff.get(f"periodictask/{stored(key).pk}/", **query).context["grid"]
    found = {f"{day.date:%m-%d}": day.title.splitlines()[1:] for week in grid["weeks"] for day in week}
    return {day: "; ".join(lines) for day, lines in found.items() if lines}


def leap(rig, **span):
    rig.clock.advance(int(timedelta(**span).total_seconds() * 1e6))


def test_it_shows_what_ran_and_what_is_coming_in_the_sites_zone(rig, staff, staff_with):
    rig.scheduler.add("job", work, kwargs={"fail": True}, cron="1 12 * * *", timezone="UTC")
    rig.scheduler.add("delay", work, repeat_after="2h")
    rig.start_node()
    rig.advance("2m")
    assert lanes(staff) == {
        "job": ["Mon 17:30 - Mon 17:47 Failed: 1", "Tue 17:30 - Tue 18:00 Coming: 1"],
        "delay": ["Mon 19:30 - Mon 20:00 Coming: 1"],
    }
    assert len(lanes(staff, reach="week")["job"]) == 8
    link = html.unescape(
        re.search(r'<a href="([^"]*status=failures[^"]*)"', staff.get("cluster/timeline/").text)[1]
    )
    assert len(staff.client.get(link).context["cl"].result_list) == 1

    viewer = staff_with("view_periodictask")
    assert lanes(viewer)["job"] == ["Tue 17:30 - Tue 18:00 Coming: 1"]
    assert days(viewer).keys() == days(staff).keys() - {"03-01"}
    assert staff_with("view_taskrun").get("cluster/timeline/").status_code == 403


def test_a_run_that_has_only_just_ended_can_be_seen(rig, staff):
    rig.scheduler.add("job", work, at="2027-03-01 12:15:00Z")
    rig.start_node()
    rig.advance("15m1s")
    [(_task, _words, marks, _cut)] = staff.get("cluster/timeline/").context["rows"]
    assert float(re.search(r'width="([\d.]+)%"', marks)[1]) > 0.4


def test_the_total_counts_the_tasks_of_all_pages_that_match(rig, staff):
    nightly = [
        {"key": f"night-{n:02}", "function": work, "cron": "0 */12 * * *", "timezone": "UTC"}
        for n in range(30)
    ]
    once = [{"key": f"once-{n}", "function": work, "at": f"2027-03-02 00:0{n}Z"} for n in range(5)]
    rig.scheduler.add_many([*nightly, *once, {"key": "quick", "function": work, "interval": "1s"}])
    rig.scheduler.pause("night-00")
    page = staff.get("cluster/timeline/")
    assert "Tue 05:30 \N{EN DASH} Tue 06:00, when 35 tasks fall due" in text_of(page)
    assert "Tue 17:30 - Tue 18:00 30 tasks" in titles(page.context["all_bars"]["marks"])
    assert "when 29 tasks fall due" in staff.read("cluster/timeline/", q=" NIGHT ")
    assert [len(lanes(staff, p=page)) for page in ("1", "2", "99", "x")] == [20, 16, 16, 20]
    assert "No task matches" in staff.read("cluster/timeline/", q="no\0ne", reach="year")


def test_an_outage_is_a_gap_with_an_end(rig, staff):
    rig.scheduler.add("job", work, interval="1m")
    rig.scheduler.add("weekdays", work, cron="0 9 * * mon-fri", timezone="UTC")
    leap(rig, days=8, seconds=30)
    assert days(staff, "weekdays")["03-05"] == "Due, not started: 1"
    assert "Due, not started" in lanes(staff)["job"][-1]
    rig.start_node()
    rig.advance("1s")
    assert TaskRun.objects.filter(status="missed").count() == 2

    missed = [day for day, words in days(staff, "weekdays").items() if words == "Skipped or missed: 1"]
    assert missed == ["03-02", "03-03", "03-04", "03-05", "03-08"]
    assert "Mon 17:30 - Tue 17:45 Skipped or missed: 1,455" in lanes(staff)["job"]
    rig.scheduler.remove("weekdays")
    TaskRun.objects.filter(task=None).delete()
    columns = staff.get("cluster/").context["chart"]["columns"]
    assert [column["bar"].parts["unserved"] for column in columns[:-1]] == pytest.approx([60] * 23, abs=1)


def test_the_chart_shows_an_outage_that_is_still_under_way(rig, staff):
    for key in ("a", "b"):
        rig.scheduler.add(key, work, cron="10,40 * * * *", timezone="UTC")
    rig.scheduler.add(
        "often", work, interval="10m", start_time=to_datetime(rig.clock.now()) + timedelta(minutes=5)
    )
    rig.scheduler.add("once", work, at="2027-03-01 13:00", timezone="UTC")
    rig.scheduler.add("paused", work, interval="1m", paused=True)
    assert not staff.get("cluster/").context["chart"]["columns"]
    leap(rig, hours=3)
    page = staff.get("cluster/")
    assert "Due, not started 31" in text_of(page)
    owed = [column["bar"].parts.get("owed") for column in page.context["chart"]["columns"]]
    assert owed[-5:] == [None, 3, 11, 10, 7]
    assert "Due, not started 10" in staff.read("cluster/", period="hour")
    rig.start_node()
    rig.advance("1s")
    assert "Due, not started" not in staff.read("cluster/")


def test_the_chart_counts_each_instant_of_a_gap_once(rig, staff):
    rig.scheduler.add_many({"key": f"k{n}", "function": work, "interval": "1m"} for n in range(3))
    leap(rig, minutes=100, seconds=30)
    rig.start_node()
    rig.advance("1s")
    assert "Succeeded 3 Skipped or missed 297" in staff.read("cluster/")


def test_the_chart_asks_only_so_many_overdue_tasks(rig, staff, monkeypatch):
    rig.scheduler.add_many({"key": f"k{n}", "function": work, "interval": "1m"} for n in range(3))
    leap(rig, minutes=10, seconds=30)
    monkeypatch.setattr(coming, "MOST_OWING", 3)
    assert staff.get("cluster/").context["chart"]["owed"] == "30"
    monkeypatch.setattr(coming, "MOST_OWING", 2)
    assert staff.get("cluster/").context["chart"]["owed"] == "20+"


@pytest.mark.parametrize("period", charts.PERIODS)
def test_the_gaps_of_a_large_outage_are_sampled_and_marked(rig, staff, monkeypatch, period):
    now = to_datetime(rig.clock.now())
    gap = {"scheduled_for": now - timedelta(minutes=40), "finished_at": now, "instants": 40}
    TaskRun.objects.bulk_create(TaskRun(status="missed", **gap) for _ in range(34))
    exact = staff.get("cluster/", period=period)
    monkeypatch.setattr(charts, "MOST_GAPS", 33)
    sampled = staff.get("cluster/", period=period)
    assert "Skipped or missed 1,360" in text_of(exact)
    assert "Skipped or missed ≈1,360" in text_of(sampled)
    assert sampled.context["chart"]["columns"] == exact.context["chart"]["columns"]


def test_a_busy_task_is_sampled_but_loses_no_failure(rig, staff, monkeypatch):
    task = rig.scheduler.add("job", work, interval="1s")
    rig.scheduler.add("other", work, cron="@yearly")
    now = to_datetime(rig.clock.now())
    minutes = [*range(600, 300, -5), *range(120, 0, -5)]
    TaskRun.objects.bulk_create(
        TaskRun(
            task_id=task.id,
            status="failed" if n == 500 else "succeeded",
            scheduled_for=now - timedelta(minutes=n),
        )
        for n in minutes
    )
    exact = lanes(staff)["job"]
    assert exact[:3] == [
        "Mon 09:00 - Mon 09:30 Failed: 1",
        "Mon 07:30 - Mon 13:00 Succeeded: 59",
        "Mon 15:30 - Mon 17:45 Succeeded: 24",
    ]
    monkeypatch.setattr(outcomes, "MOST_READ", 10)
    sampled = lanes(staff)["job"]
    assert [title.partition(": ")[0] for title in sampled] == [title.partition(": ")[0] for title in exact]
    assert sampled[0] == exact[0]
    assert "at least" in sampled[1]
    assert exact[3].endswith("Coming: 87,299")


def test_custom_slow_and_broken_triggers_spoil_only_their_own_rows(rig, staff, monkeypatch):
    for key in ("custom", "unknown", "raises"):
        rig.scheduler.add(key, work, trigger=EveryNthHour("10" if key == "custom" else "7"))
    for key in ("damaged", "zone", "plain"):
        rig.scheduler.add(key, work, interval="10h")
    overwrite("unknown", trigger="gone")
    overwrite("raises", trigger_config="0")
    overwrite("damaged", trigger="cron", exclude={"a": 1})
    overwrite("zone", timezone="Mars/Base")
    found = lanes(staff)
    assert found["custom"] == found["plain"]
    assert days(staff, "custom", weeks="1") == days(staff, "plain", weeks="1") != {}
    for key in ("unknown", "raises", "damaged", "zone"):
        assert len(found[key]) == 1
        assert "cannot be worked out" in staff.read(f"periodictask/{stored(key).pk}/")

    seconds = iter(range(1000))
    monkeypatch.setattr(coming, "monotonic", lambda: next(seconds))
    assert lanes(staff)["plain"] == found["plain"]
    assert next(seconds) == 2


def test_a_tasks_days_show_what_calendars_leave_out_and_move(rig, staff):
    rig.scheduler.set_calendar("closed", dates="2027-03-10")
    weekly = {"cron": "30 0 * * wed", "timezone": "America/New_York", "exclude": ["closed"]}
    rig.scheduler.add("job", work, **weekly)
    rig.scheduler.add("moved", work, **weekly, on_excluded="next")
    coming = dict.fromkeys(["03-03", "03-17", "03-24"], "Coming: 1")
    assert days(staff) == coming | {"03-10": "Left out by closed"}
    moved = {"03-10": "Moved to Thu 2027-03-11 00:30 by closed", "03-11": "Coming: 1"}
    assert days(staff, "moved") == coming | moved
    assert len(days(staff, weeks="1")) == 7
    assert days(staff, weeks="-1") == {}
    assert days(staff, weeks="9" * 30) == days(staff)
