import json
import re
from datetime import time
from zoneinfo import ZoneInfo

import pytest
from django import forms
from django.utils.datastructures import MultiValueDict

from django_tickwheel.forms import ScheduleField
from django_tickwheel.forms.times import read_time_of_day
from django_tickwheel.forms.zones import find_zone, zone_choices
from tests.admin.browsing import Inputs
from tests.admin.functions import EveryNthHour
from tests.shop.tasks import work

pytestmark = pytest.mark.usefixtures("rig")


class Reports(forms.Form):
    report = ScheduleField()
    reminder = ScheduleField(required=False, kinds=["daily", EveryNthHour.type_name], min_interval="1d")


def submit(initial=None, **typed):
    posted = Inputs(str(Reports(initial=initial))).values
    posted |= {name.replace("__", "-"): [value] for name, value in typed.items()}
    return Reports(MultiValueDict(posted), initial=initial)


def test_the_cleaned_value_goes_into_add_and_comes_back(rig):
    form = submit(report__trigger="weekly", report__time_of_day="5:30 pm", report__timezone="München")
    assert form.is_valid()
    value = {"cron": "30 17 * * mon-fri", "timezone": "Europe/Berlin"}
    assert json.loads(json.dumps(form.cleaned_data)) == {"report": value, "reminder": None}

    task = rig.scheduler.add("job", work, **value)
    again = submit({"report": task.options})
    assert again.is_valid()
    assert (again.cleaned_data["report"], again.changed_data) == (value, [])


def test_two_on_a_page_share_no_id_and_no_value():
    ids = re.findall(r' id="(.*?)"', str(Reports()))
    assert len(ids) == len(set(ids))
    form = submit(reminder__trigger="daily", reminder__time_of_day="7", reminder__timezone="Berlin")
    assert form.is_valid()
    assert [each["cron"] for each in form.cleaned_data.values()] == ["0 9 * * *", "0 7 * * *"]


@pytest.mark.parametrize("schedule", [{"cron": "@daily"}, {"at": "2020-01-01T09:00:00+00:00"}])
def test_an_untouched_schedule_comes_back_as_it_was(schedule):
    form = submit({"report": (value := schedule | {"timezone": "UTC"})})
    assert form.is_valid()
    assert form.cleaned_data["report"] == value


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"report__time_of_day": "<b>noon"}, "Time of day: “<b>noon” is not"),
        ({"report__trigger": "date", "report__at": "2020-01-01 09:00"}, "has passed"),
        ({"report__trigger": "cron", "report__cron": "0,5 0 9 * * *"}, "at least 1 minute apart"),
        ({"report__trigger": "repeat_after"}, "valid choice"),
        ({"report__trigger": ""}, "required"),
        ({"reminder__trigger": "nth-hour", "reminder__trigger_config": "3"}, "at least 1 day apart"),
    ],
)
def test_a_fault_is_explained_and_what_was_typed_stays(typed, words):
    form = submit(**typed)
    ((fault,),) = form.errors.values()
    assert words in fault
    assert "<b>" not in str(form)
    values = Inputs(str(form)).values
    assert all(
        values[name.replace("__", "-")] == [text] for name, text in typed.items() if "trigger" not in name
    )


def test_working_days_follow_the_fields_calendars(rig):
    rig.scheduler.set_calendar("off", dates="03-02")

    class Payday(forms.Form):
        when = ScheduleField(exclude=["off"], on_excluded="previous")

    form = Payday({"when-trigger": "monthly", "when-month_day": "working2", "when-time_of_day": "9"})
    assert form.is_valid()
    assert rig.scheduler.add("job", work, **form.cleaned_data["when"]).next_run_at.day == 3


def test_times_and_cities_as_people_type_them():
    assert {read_time_of_day(text) for text in ("21", "21:00", "21.00", "2100", "9pm", " 9:00 P.M.")} == {
        time(21)
    }
    assert read_time_of_day("12:30 am") == time(0, 30)
    assert read_time_of_day("9\N{FULLWIDTH COLON}30") == read_time_of_day("9.30 Uhr") == time(9, 30)
    assert {find_zone(text).key for text in ("São Paulo", "sao_paulo", "america/sao paulo")} == {
        "America/Sao_Paulo"
    }
    assert find_zone("mumbai") == ZoneInfo("Asia/Kolkata")
    assert all(find_zone(name).key == name for name, _cities in zone_choices())


def test_space_around_the_kind_is_ignored():
    form = submit(report__trigger="daily\n", report__time_of_day="7")
    assert form.is_valid()
    assert form.cleaned_data["report"]["cron"] == "0 7 * * *"
