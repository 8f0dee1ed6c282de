"""Instants added after the fact, and instants left out, on both storages."""

import json
from datetime import timedelta
from functools import partial

import pytest
from django.core.management import call_command

from django_tickwheel import InvalidTask
from django_tickwheel.models import Calendar
from tests.shop.tasks import work
from tests.support.rig import NOON, after

HOUR = timedelta(hours=1)


def test_backfill_counts_then_queues_in_order_within_the_limits(rig, calls):
    backfill = partial(rig.scheduler.backfill, force=rig.scheduler.mode == "memory")  # which keeps no history
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 0.2}, cron="0 * * * *", timezone="UTC")
    expected = [NOON - 3 * HOUR, NOON - 2 * HOUR, NOON - HOUR]
    assert backfill("task", "2027-03-01 09:00", "2027-03-01 11:30", dry_run=True).instants == expected
    assert rig.scheduler.stats().queued == 0
    backfill("task", NOON - 3 * HOUR, NOON - HOUR)
    assert backfill("task", NOON - 3 * HOUR, NOON - HOUR, rerun=True).left_out == 3
    rig.advance("300ms")
    assert rig.scheduler.stats().instances == 1
    rig.advance("1s")
    assert [instant for _, instant, _ in calls] == expected
    assert rig.scheduler.get("task").next_run_at == after("1h")


def test_backfill_leaves_out_what_succeeded_and_what_the_scheduler_still_owes(db_rig):
    node = db_rig.start_node()
    db_rig.scheduler.add("task", work, interval="1h")
    db_rig.advance("2h")
    db_rig.stop(node)
    db_rig.advance("2h")
    backfill = db_rig.scheduler.backfill("task", NOON, after("9h"), dry_run=True)
    assert (backfill.instants, backfill.left_out) == ([NOON], 2)
    assert len(db_rig.scheduler.backfill("task", NOON, after("9h"), rerun=True).instants) == 3


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        (NOON, NOON - HOUR, "before the start"),
        (after("1h"), after("2h"), "past instants"),
        (NOON - 200 * HOUR, NOON, "10,000"),
        (NOON - 800 * HOUR, NOON - 799 * HOUR, "History is kept"),
        ("last tuesday", NOON, "last tuesday"),
    ],
)
def test_backfill_refusals(rig, start, end, words):
    rig.scheduler.add("task", work, interval="1m")
    with pytest.raises(InvalidTask, match=words):
        rig.scheduler.backfill("task", start, end)
    assert rig.scheduler.stats().queued == 0


def test_backfill_beyond_the_kept_history_can_be_forced(rig):
    rig.scheduler.add("task", work, interval="1h")
    assert len(rig.scheduler.backfill("task", NOON - 800 * HOUR, NOON - 799 * HOUR, force=True).instants) == 2


def test_backfill_leaves_a_paused_one_off_to_its_resuming(rig):
    rig.scheduler.add("once", work, at=after("1h"))
    rig.scheduler.pause("once")
    rig.advance("2h")
    assert rig.scheduler.backfill("once", NOON, rig.now, force=True).instants == []


def test_german_working_days_except_the_december_freeze(rig):
    rig.scheduler.set_calendar("Germany", holidays=["DE"], windows=["12-15..12-31"])
    schedule = {"cron": "0 9 * * mon-fri", "timezone": "Europe/Berlin", "exclude": ["germany"]}
    around_easter = rig.scheduler.preview(2, "2027-03-25 08:00", **schedule)
    assert [instant.date().isoformat() for instant in around_easter] == ["2027-03-25", "2027-03-30"]
    assert rig.scheduler.preview(1, "2027-12-14 10:00", **schedule)[0].date().isoformat() == "2028-01-03"


def test_editing_a_calendar_takes_effect_on_its_tasks(rig, calls):
    rig.start_node()
    rig.scheduler.set_calendar("closed", dates=["2027-03-02"])
    rig.scheduler.add("task", work, interval="1 day", timezone="UTC", exclude=["closed"])
    assert rig.scheduler.get("task").next_run_at == after("2d")
    rig.scheduler.set_calendar("closed", dates=["2027-03-03"])
    rig.advance("3d")
    assert [instant for _, instant, _ in calls] == [after("1d"), after("3d")]


def test_a_calendar_edit_that_would_silence_a_task_is_refused(rig):
    rig.scheduler.set_calendar("closed", dates=["2027-03-02"])
    rig.scheduler.add("task", work, cron="0 9 * * *", exclude=["closed"])
    before = rig.scheduler.upcoming("task")
    with pytest.raises(InvalidTask, match="task"):
        rig.scheduler.set_calendar("closed", windows=["08:00..10:00"])
    assert rig.scheduler.upcoming("task") == before


def test_a_calendar_from_a_file_and_a_pasted_list(rig, calls, tmp_path):
    event = "DTSTART;VALUE=DATE:20270223\nRRULE:FREQ=WEEKLY;BYDAY=TU,TH"
    path = tmp_path / "closed.ics"
    path.write_text(f"BEGIN:VCALENDAR\nBEGIN:VEVENT\n{event}\nEND:VEVENT\nEND:VCALENDAR\n")
    rig.scheduler.set_calendar("closed", dates=[path, "5 March 2027, Stocktaking"])
    rig.start_node()
    rig.scheduler.add("task", work, interval="1 day", timezone="UTC", exclude=["closed"])
    rig.advance("4d")
    assert [instant for _, instant, _ in calls] == [after("2d")]


def test_the_models_fields_take_pasted_text(db_rig):
    calendar = Calendar(name="closed", dates="Date;Name\r\n24.12.2027;Eve\r\n", windows="22:00-04:00")
    calendar.full_clean()
    calendar.save()
    assert (calendar.dates, calendar.windows) == ("2027-12-24", "22:00..04:00")


def test_the_command_line_previews_what_was_moved(db_rig, capsys):
    db_rig.scheduler.set_calendar("us", holidays="US")
    schedule = ["--cron", "0 9 LW * *", "--timezone", "UTC", "--exclude", "us", "--on-excluded", "previous"]
    call_command("tickwheel", "preview", *schedule)
    moved = "Mon 2027-05-31 09:00:00+00:00 moved to Fri 2027-05-28 09:00:00+00:00 (us)"
    assert moved in capsys.readouterr().out
    call_command("tickwheel", "preview", "--json", *schedule)
    assert [each["calendars"] for each in json.loads(capsys.readouterr().out)["excluded"]] == [["us"]]


def test_a_poller_goes_on_when_its_freeze_is_lifted(rig):
    rig.scheduler.set_calendar("freeze", dates=["2027-02-28..2027-03-20"])
    rig.scheduler.add("poll", work, repeat_after="5m", exclude=["freeze"])
    rig.scheduler.set_calendar("freeze", dates=["2027-05-01"])
    assert rig.scheduler.get("poll").next_run_at == after("5m")


@pytest.mark.parametrize(("on_excluded", "runs"), [("skip", 0), ("next", 1), ("previous", 1)])
@pytest.mark.parametrize("later", ["5d", "60d"])
def test_taking_old_dates_out_of_a_calendar_revives_no_one_off(rig, calls, on_excluded, runs, later):
    rig.scheduler.set_calendar("closed", dates=["2027-12-24"])
    options = {"timezone": "UTC", "exclude": ["closed"], "on_excluded": on_excluded}
    rig.scheduler.add("reminder", work, at=after("2d"), **options)
    rig.scheduler.set_calendar("closed", dates=["2027-03-03"])
    rig.start_node()
    rig.advance(later)
    for day in ("2028-03-02", "2028-03-03"):
        rig.scheduler.set_calendar("closed", dates=[day])
        rig.advance("1s")
    assert (len(calls), rig.scheduler.get("reminder").state) == (runs, "finished")


def test_a_one_off_comes_back_if_its_day_is_freed_in_time(rig):
    rig.scheduler.set_calendar("closed", dates=["2027-12-24"])
    rig.scheduler.add("reminder", work, at=after("2d"), timezone="UTC", exclude=["closed"])
    for day in ("2027-03-03", "2027-12-24"):
        rig.scheduler.set_calendar("closed", dates=[day])
    assert rig.scheduler.get("reminder").next_run_at == after("2d")
