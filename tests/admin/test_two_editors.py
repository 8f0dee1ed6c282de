"""Two people have one form open, and both save."""

import pytest

from django_tickwheel.functions import registry
from django_tickwheel.instants import in_utc
from django_tickwheel.models import Calendar
from tests.admin.browsing import errors_of, stored
from tests.admin.form_functions import archive_team
from tests.shop.tasks import send_report

ARCHIVE = registry.resolve(archive_team).path


@pytest.fixture
def page(rig, staff):
    for name in "abc":
        rig.scheduler.set_calendar(name, dates="12-24")
    options = {"timezone": "UTC", "end_time": "2028-01-01 09:00", "exclude": ["a"]}
    rig.scheduler.add("job", send_report, kwargs={"team": 1}, cron="0 9 * * *", **options)
    return staff.edit_page()


def test_both_choices_of_calendars_hold(staff, page):
    staff.submit(page, exclude=["b"])
    assert errors_of(staff.submit(page, exclude=["a", "c"])) == {}
    assert stored().exclude == ["b", "c"]


def test_the_second_change_of_one_field_is_warned_of_the_first(staff, page):
    staff.submit(page, retries="1")
    assert errors_of(staff.submit(page, retries="1")) == {}
    warned = staff.submit(page, retries="2")
    assert "changed “Retries” to “1”" in errors_of(warned)["retries"]
    assert stored().retries == 1
    assert errors_of(staff.submit(warned)) == {}
    assert stored().retries == 2


def test_the_changes_that_a_warning_asks_to_check_are_unfolded(staff, page):
    staff.submit(page, timezone="Asia/Tokyo")
    form = staff.submit(page, end_time="2029-01-01 09:00").context["form"]
    assert [title for title, _fields, unfolded in form.sections() if unfolded] == [
        "Start, end and random delay"
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_zone_against_an_end_time_warns_and_then_both_hold(staff, page, order):
    first, second = [{"timezone": "Asia/Tokyo"}, {"end_time": "2029-01-01 09:00"}][::order]
    staff.submit(page, **first)
    warned = staff.submit(page, **second)
    assert list(errors_of(warned)) == list(first)
    assert errors_of(staff.submit(warned)) == {}
    assert stored().timezone == "Asia/Tokyo"
    assert in_utc(stored().end_time).isoformat() == "2029-01-01T00:00:00+00:00"


def test_their_function_against_my_argument(staff, page):
    staff.submit(staff.submit(page, function=ARCHIVE, _draft=""), arg_reason="moved")
    assert errors_of(staff.submit(page, name="Renamed")) == {}
    warned = staff.submit(page, arg_team="2")
    assert list(errors_of(warned)) == ["function"]
    assert errors_of(staff.submit(warned)) == {}
    assert (stored().function, stored().kwargs) == (ARCHIVE, {"team": 2, "reason": "moved"})


def test_their_argument_against_my_function(staff, page):
    mine = staff.submit(page, function=ARCHIVE, _draft="")
    staff.submit(page, arg_dry_run="true")
    warned = staff.submit(mine)
    assert "“Dry run” to “Yes”" in errors_of(warned)["function"]
    assert stored().kwargs == {"team": 1, "dry_run": True}
    assert errors_of(staff.submit(warned)) == {}
    assert (stored().function, stored().kwargs) == (ARCHIVE, {"team": 1})


def test_a_refusal_after_a_change_of_function_can_be_corrected(staff, page):
    refused = staff.submit(staff.submit(page, function=ARCHIVE, _draft=""), arg_team="2", retries="x")
    assert list(errors_of(refused)) == ["retries"]
    assert errors_of(staff.submit(refused, retries="2")) == {}
    assert (stored().function, stored().kwargs, stored().retries) == (ARCHIVE, {"team": 2}, 2)


def test_their_argument_after_my_refusal_is_still_a_clash(staff, page):
    refused = staff.submit(staff.submit(page, function=ARCHIVE, _draft=""), retries="x")
    staff.submit(page, arg_team="7")
    assert "“Team” to “7”" in errors_of(staff.submit(refused, retries="2"))["arg_team"]
    assert (stored().retries, stored().kwargs) == (0, {"team": 7})


def test_both_changes_of_a_calendar_hold(rig, staff):
    rig.scheduler.set_calendar("off", dates=["12-24", "12-31"])
    page = staff.get(f"calendar/{Calendar.objects.get().pk}/change/")
    staff.submit(page, dates="12-24\r\n01-02", windows="22:00..04:00")
    assert errors_of(staff.submit(page, dates="12-24\r\n12-31\r\n05-02")) == {}
    calendar = Calendar.objects.get()
    assert (calendar.dates.split(), calendar.windows) == (["01-02", "05-02", "12-24"], "22:00..04:00")
