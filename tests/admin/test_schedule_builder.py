from datetime import UTC, datetime

import pytest

from django_tickwheel.models import AuditEntry, PeriodicTask
from tests.admin.browsing import Inputs, errors_of, stored, text_of
from tests.shop.tasks import work

WORKING_DAY = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYMINUTE=0;BYSECOND=0;BYSETPOS=3"


def shown(page, *names):
    values = Inputs(page.text).values
    return {name: values[name] if name == "weekdays" else values[name][0] for name in names}


@pytest.mark.parametrize(
    ("typed", "trigger", "config"),
    [
        ({"trigger": "interval", "interval": "90", "unit": "minutes"}, "interval", "1h30m"),
        ({"trigger": "daily", "time_of_day": "17:30"}, "cron", "30 17 * * *"),
        ({"trigger": "weekly", "weekdays": ["mon", "tue", "wed", "thu", "fri"]}, "cron", "0 9 * * mon-fri"),
        ({"trigger": "weekly", "weekdays": ["fri", "sat", "sun"]}, "cron", "0 9 * * fri,sat,sun"),
        ({"trigger": "monthly", "month_day": "last"}, "cron", "0 9 l * *"),
        ({"trigger": "monthly", "month_day": "working3"}, "rrule", WORKING_DAY),
    ],
)
def test_what_is_built_is_stored_and_read_back(staff, typed, trigger, config):
    assert errors_of(staff.add_task(timezone="new york", **typed)) == {}
    task = stored()
    assert (task.trigger, task.trigger_config, task.timezone) == (trigger, config, "America/New_York")
    assert shown(staff.edit_page(), *typed) == typed


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"cron": "@weekly"}, "weekly"),
        ({"cron": "0 9,17 * * *"}, "cron"),
        ({"rrule": WORKING_DAY}, "monthly"),
        ({"rrule": WORKING_DAY, "exclude": ["off"]}, "rrule"),
        ({"rrule": WORKING_DAY, "exclude": ["off"], "on_excluded": "recount"}, "monthly"),
        ({"cron": "0 9 1 * *", "on_excluded": "next"}, "monthly"),
        ({"interval": "1.5s", "jitter": "1s"}, "interval"),
        ({"trigger": "nth-hour", "trigger_config": "3"}, "nth-hour"),
    ],
)
def test_an_untouched_schedule_keeps_its_spelling(rig, staff, options, kind):
    rig.scheduler.set_calendar("off", dates="03-02")
    before = rig.scheduler.add("job", work, **options).options
    page = staff.edit_page()
    assert shown(page, "trigger") == {"trigger": kind}
    assert errors_of(staff.submit(page)) == {}
    assert rig.scheduler.get("job").options == before
    assert not AuditEntry.objects.filter(action="changed").exists()


def test_working_days_are_counted_without_days_off(rig, staff):
    rig.scheduler.set_calendar("off", dates="03-02")
    staff.add_task(trigger="monthly", month_day="working3", timezone="UTC", exclude=["off"])
    assert rig.scheduler.get("job").next_run_at == datetime(2027, 3, 4, 9, tzinfo=UTC)

    assert errors_of(staff.submit(staff.edit_page(), trigger="daily")) == {}
    assert stored().on_excluded == "skip"


def test_the_preview_shows_what_is_left_out_and_what_is_moved(rig, staff):
    rig.scheduler.set_calendar("off", dates="03-03")
    typed = {
        "trigger": "weekly",
        "weekdays": ["wed"],
        "time_of_day": "9",
        "timezone": "UTC",
        "exclude": ["off"],
    }
    assert "Wed 2027-03-03 09:00 Left out: off" in text_of(staff.post("periodictask/draft/", **typed))
    moved = text_of(staff.post("periodictask/draft/", on_excluded="next", **typed))
    assert "Wed 2027-03-03 09:00 Moved to Thu 2027-03-04: off Thu 2027-03-04 09:00 UTC" in moved


def test_all_faults_show_at_once(rig, staff):
    rig.scheduler.add("job", work, interval="1h")
    typed = {"time_of_day": "25:00", "timezone": "Atlantis", "start_time": "2027-06-01", "jitter": "x"}
    typed |= {"end_time": "2027-06-31 09:00", "retries": "x", "arg_team": "seven", "arg_budget": "19,90"}
    page = staff.add_task("tests.shop.tasks.send_report", trigger="weekly", weekdays=None, **typed)
    assert set(errors_of(page)) == {*typed, "weekdays", "key"}
    assert shown(page, *typed) == typed


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"end_time": "2027-02-01 09:00"}, "end_time"),
        ({"trigger": "daily", "exclude": ["mornings"]}, "exclude"),
        ({"trigger": "cron", "cron": "0 0 9 * * * 2020"}, "cron"),
    ],
)
def test_a_task_that_would_never_run_is_refused(rig, staff, typed, field):
    rig.scheduler.set_calendar("mornings", windows="06:00..12:00")
    assert list(errors_of(staff.add_task(**typed))) == [field]


def test_a_past_one_off_asks_first_and_the_answer_holds_for_that_time_only(staff):
    page = staff.add_task(trigger="date", at="2026-03-01 09:00", timezone="UTC")
    assert "as soon as it is saved" in errors_of(page)["at"]
    agreed = "2026-03-01T09:00:00+00:00"
    assert f'name="agreed" value="{agreed}"' in page.text
    assert "at" in errors_of(staff.submit(page, at="2025-03-01 09:00", agreed=agreed))
    assert not PeriodicTask.objects.exists()
    assert errors_of(staff.submit(page, agreed=agreed)) == {}


@pytest.mark.parametrize("zone", ["Tokyo", "Los Angeles"])
def test_another_zone_for_a_finished_one_off_asks_first(rig, staff, calls, zone):
    rig.scheduler.add("job", work, at="2027-03-01 12:01", timezone="UTC")
    rig.start_node()
    rig.advance("2m")
    assert list(errors_of(staff.submit(staff.edit_page(), timezone=zone))) == ["at"]
    assert errors_of(staff.submit(staff.edit_page(), name="Done")) == {}
    rig.advance("1d")
    assert len(calls) == 1


def test_functions_are_offered_by_name_and_the_key_can_be_left_out(staff):
    assert "Send report \N{EN DASH} Mail a team its report." in staff.read("periodictask/add/")
    for _twice in range(2):
        assert errors_of(staff.add_task(key="", name="Früh am Morgen")) == {}
    assert sorted(PeriodicTask.objects.values_list("key", flat=True)) == [
        "früh-am-morgen",
        "früh-am-morgen-2",
    ]
