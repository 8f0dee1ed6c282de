import re
from datetime import UTC, datetime, timedelta

import pytest

from django_tickwheel.models import AuditEntry, PeriodicTask
from tests.admin import functions
from tests.admin.browsing import WORK, Inputs, errors_of, overwrite, stored, text_of
from tests.shop.tasks import send_report, work
from tests.support.rig import NOON, after


def previewed(response):
    preview = response.text.partition('id="tw-preview"')[2]
    return [datetime.fromisoformat(at) for at in re.findall(r'<div><time datetime="(.*?)"', preview)]


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ({"trigger": "interval", "interval": " 0.5S "}, after("0.5s")),
        ({"trigger": "cron", "cron": "0 9 * * 7", "timezone": "europe/berlin"}, after("5d20h")),
        ({"trigger": "date", "at": "2027-03-02T09:00", "timezone": "Asia/Kathmandu"}, after("15h15m")),
        ({"trigger": "repeat_after", "repeat_after": "90 seconds"}, after("90s")),
        ({"trigger": "rrule", "rrule": "FREQ=WEEKLY;BYDAY=WE", "timezone": "UTC"}, after("2d")),
        ({"trigger": functions.EveryNthHour.type_name, "trigger_config": "3"}, after("3h")),
    ],
)
def test_a_schedule_runs_exactly_as_previewed(rig, staff, calls, typed, first):
    instants = previewed(staff.post("periodictask/draft/", function=WORK, **typed))
    assert errors_of(staff.add_task(**typed)) == {}

    rig.start_node()
    rig.advance(instants[-1] - NOON + timedelta(milliseconds=200))
    assert instants[0] == first
    assert [instant for _key, instant, _attempt in calls] == instants


def test_the_preview_is_in_words_in_the_zone_and_leaves_calendars_out(rig, staff):
    rig.scheduler.set_calendar("freeze", dates="2027-03-03")
    typed = {"trigger": "cron", "cron": "0 9 * * mon-fri", "timezone": "Europe/Berlin", "exclude": ["freeze"]}
    draft = staff.post("periodictask/draft/", **typed)
    assert "At 09:00, Monday through Friday, except freeze (Europe/Berlin)" in text_of(draft)
    assert "Tue 2027-03-02 09:00 CET" in text_of(draft)
    assert [instant.day for instant in previewed(draft)] == [2, 4, 5, 8, 9]
    assert not PeriodicTask.objects.exists()

    staff.add_task(**typed)
    assert rig.scheduler.upcoming("job") == previewed(draft)


def test_the_preview_of_an_edit_keeps_the_phase_of_an_unchanged_interval(rig, staff):
    rig.scheduler.add("job", work, interval="1h")
    rig.clock.advance(20 * 60 * 10**6)
    assert previewed(staff.edit_page())[:2] == [after("1h"), after("2h")]
    assert previewed(staff.submit(staff.edit_page(), interval="2h", _draft=""))[0] == after("2h20m")
    assert stored().trigger_config == "1h"


@pytest.mark.parametrize(
    ("typed", "field", "words"),
    [
        ({"interval": ""}, "interval", "required"),
        ({"interval": "1,5"}, "interval", "not a number"),
        ({"interval": "5M"}, "interval", "5m"),
        ({"trigger": "cron", "cron": "0 0 30 2 *"}, "cron", "never"),
        ({"trigger": "date", "at": "2027-03-28T02:30", "timezone": "Europe/Berlin"}, "at", "does not exist"),
        ({"trigger": "nth-hour", "trigger_config": "x"}, "trigger_config", "from_config"),
        ({"timezone": "Mars/Olympus"}, "timezone", "not a time zone"),
        ({"start_time": "2028-01-01T00:00", "end_time": "2027-06-01T00:00"}, "end_time", "before the start"),
        ({"retries": "many"}, "retries", "whole number"),
        ({"exclude": ["missing"]}, "exclude", "valid choice"),
        ({"key": "taken"}, "key", "exists already"),
        ({"key": "k" * 201}, "key", "200"),
        ({"name": "a\0b"}, "name", "Null"),
    ],
)
def test_an_error_sits_at_its_field_and_what_was_typed_stays(rig, staff, typed, field, words):
    rig.scheduler.add("taken", work, interval="1h")
    response = staff.add_task(jitter="7s", **typed)
    assert list(errors_of(response)) == [field]
    assert words in errors_of(response)[field]
    assert Inputs(response.text).values["jitter"] == ["7s"]
    assert PeriodicTask.objects.count() == 1


def test_advanced_options_are_folded_unless_one_is_wrong(staff):
    assert '<details class="tw-card" open' not in staff.start_task().text
    assert staff.add_task(retries="x").text.count('<details class="tw-card" open') == 1


@pytest.mark.parametrize("path", ["os.system", "tests.shop.tasks.unregistered"])
def test_an_unregistered_function_is_refused(staff, path):
    assert "function" in errors_of(staff.add_task(path))
    assert not PeriodicTask.objects.exists()


def test_every_option_is_stored(rig, staff):
    plain = {"name": "Job", "jitter": "5s", "overlap": "queue", "misfire": "skip", "misfire_grace": "2m"}
    plain |= {"retries": 2, "retry_delay": "1m", "timeout": "1h", "critical": True, "alert_after": 5}
    plain |= {"timezone": "Asia/Tokyo", "start_time": "2027-04-01T09:00", "end_time": "2027-05-01T09:00"}
    assert errors_of(staff.add_task(max_instances="", paused="on", **plain)) == {}
    twin = rig.scheduler.add("twin", work, interval="1h", max_instances=None, **plain)
    assert rig.scheduler.get("job").options == twin.options | {"key": "job"}
    assert stored().state == "paused"


def test_saving_an_untouched_form_changes_nothing(rig, staff):
    twice_that_night = datetime(2027, 10, 31, 1, 30, 5, 123, tzinfo=UTC)
    options = {"at": twice_that_night, "timezone": "Europe/Berlin", "timeout": "1.5s", "max_instances": None}
    before = rig.scheduler.add("job", send_report, args=[7], kwargs={"budget": "1.10"}, **options).options
    assert errors_of(staff.submit(staff.edit_page())) == {}
    assert rig.scheduler.get("job").options == before
    assert AuditEntry.objects.count() == 1


def test_a_form_left_open_undoes_no_run_pause_or_other_edit(rig, staff, calls):
    rig.scheduler.add("job", send_report, kwargs={"team": 1}, interval="1h")
    page = staff.edit_page()
    rig.start_node()
    rig.advance("1h")
    rig.scheduler.reset("job", send_report, kwargs={"team": 2}, cron="@daily", retries=4, critical=True)
    rig.scheduler.pause("job", "Not now")

    page = staff.submit(page, name="Renamed", arg_dry_run="true", jitter="nonsense")
    assert errors_of(staff.submit(page, jitter="")) == {}

    task = stored()
    assert (task.name, task.kwargs) == ("Renamed", {"team": 2, "dry_run": True})
    assert (task.trigger, task.retries, task.critical) == ("cron", 4, True)
    assert (task.state, task.pause_note, task.runs.count()) == ("paused", "Not now", 1)


def test_changing_the_zone_keeps_the_times_on_the_clock(rig, staff):
    rig.scheduler.add("job", work, at="2027-04-01 09:00", end_time="2027-04-01 10:00", timezone="UTC")
    assert errors_of(staff.submit(staff.edit_page(), timezone="America/New_York")) == {}
    assert rig.scheduler.get("job").next_run_at == datetime(2027, 4, 1, 13, tzinfo=UTC)


def test_options_can_be_cleared(rig, staff):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    options = {"exclude": ["freeze"], "critical": True, "jitter": 5, "end_time": "2028-01-01", "retries": 3}
    rig.scheduler.add("job", work, interval="1h", misfire="skip", misfire_grace=5, **options)
    cleared = {"exclude": None, "critical": None, "jitter": "", "end_time": "", "retries": ""}
    assert errors_of(staff.submit(staff.edit_page(), misfire="once", **cleared)) == {}
    plain = rig.scheduler.add("plain", work, name="job", interval="1h")
    assert rig.scheduler.get("job").options == plain.options | {"key": "job"}


def test_routing_is_offered_only_for_another_engine(staff):
    assert "routing" not in Inputs(staff.start_task().text).values
    remote = "tests.admin.functions.remote"
    assert "name = value" in errors_of(staff.add_task(remote, routing="reports"))["routing"]
    assert errors_of(staff.add_task(remote, routing="queue = reports\r\npriority=3")) == {}
    assert stored().routing == {"queue": "reports", "priority": 3}

    staff.submit(staff.submit(staff.edit_page(), function=WORK, _draft=""))
    assert (stored().function, stored().routing) == (WORK, {})


def test_a_task_whose_code_is_gone_can_be_opened_and_mended(rig, staff):
    rig.scheduler.add("job", work, interval="1h")
    overwrite("job", function="gone.away", trigger="gone", args={"not": "a list"})
    assert "gone.away" in staff.read(f"periodictask/{stored().pk}/")
    assert "not a registered function" in errors_of(staff.submit(staff.edit_page()))["function"]

    page = staff.submit(staff.edit_page(), function=WORK, _draft="")
    assert errors_of(staff.submit(page, trigger="cron", cron="@hourly")) == {}
    assert (stored().function, stored().args, stored().trigger) == (WORK, [], "cron")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"trigger": "repeat_after", "repeat_after": "5m", "on_excluded": "next"}, "A delay after each run"),
        ({"trigger": "rrule", "rrule": "FREQ=DAILY", "on_excluded": "recount"}, "previous working day"),
        ({"trigger": "cron", "cron": "H * * * *"}, "use a random delay"),
    ],
)
def test_a_refused_schedule_is_told_in_the_forms_words(rig, staff, typed, words):
    rig.scheduler.set_calendar("closed", dates=["12-25"])
    assert words in " ".join(errors_of(staff.add_task(exclude=["closed"], **typed)).values())
