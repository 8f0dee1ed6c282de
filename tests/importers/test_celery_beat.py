import re
from datetime import timedelta

import pytest
from celery import Celery, _state
from celery.schedules import crontab

from django_tickwheel import periodic, register
from django_tickwheel.functions import decorators, registry
from django_tickwheel.functions.discovery import add_listed
from tests.importers import old_tables as old
from tests.importers.helpers import REPORT, WORK, beat_task, entries, instants, only, run_import, trigger
from tests.support.rig import NOON, after

pytestmark = pytest.mark.usefixtures("rig")


def tidy(depth: int = 0): ...


@pytest.fixture(autouse=True)
def app(monkeypatch):
    app = Celery("shop", set_as_current=False, fixups=[])
    app.conf.timezone = "UTC"
    monkeypatch.setattr(_state._tls, "current_app", app)
    return app


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"minute": "*/15", "day_of_week": "Monday-FRI"}, ("cron", "*/15 * * * mon-fri")),
        ({"minute": "0", "hour": "21-5/3", "day_of_week": "0"}, ("cron", "0 0,3,21 * * sun")),
        ({"minute": "*/90", "month_of_year": "nov-feb"}, ("cron", "0 * * 1-2,11-12 *")),
        (
            {"minute": "0", "hour": "9", "day_of_month": "13", "day_of_week": "5"},
            ("rrule", "FREQ=DAILY;BYMONTHDAY=13;BYDAY=FR;BYHOUR=9;BYMINUTE=0;BYSECOND=0"),
        ),
    ],
)
def test_crontabs_mean_what_they_meant_to_celery(fields, expected):
    beat_task(crontab=fields)
    assert trigger(only("celery-beat")) == expected


@pytest.mark.parametrize(
    ("values", "status", "reason"),
    [
        ({"crontab": {"day_of_week": "7"}}, "untranslatable", "never ran"),
        ({"crontab": {"day_of_month": "30", "month_of_year": "2"}}, "untranslatable", "never fires"),
        ({"crontab": {"timezone": "Mars"}}, "untranslatable", "not a time zone"),
        ({"period": "microseconds"}, "untranslatable", "10 ms"),
        ({"every": None}, "untranslatable", "no schedule"),
        ({"args": '[{"__type__": "model", "__value__": 1}]'}, "untranslatable", "kombu"),
        ({"kwargs": '{"colour": 1}'}, "untranslatable", "no such parameter"),
        ({"task": "celery.backend_cleanup"}, "left_out", "Beat adds this"),
        ({"expires": NOON}, "left_out", "expired"),
        ({"clocked": after("1h"), "total_run_count": 1}, "left_out", "has run"),
        ({"clocked": NOON, "enabled": False}, "left_out", "may have run"),
        ({"one_off": True, "enabled": False}, "left_out", "may have run"),
    ],
)
def test_what_is_not_imported_says_why(values, status, reason):
    beat_task(**values)
    entry = only("celery-beat")
    assert entry["status"] == status
    assert reason in entry["reason"]


def test_solar_schedules_are_refused():
    beat_task(every=None, solar_id=old.Solar.objects.create().pk)
    assert "no solar trigger" in only("celery-beat")["reason"]


def test_a_disabled_one_off_that_is_still_to_come_is_paused():
    beat_task(clocked=after("1h"), enabled=False)
    entry = only("celery-beat")
    assert (entry["paused"], instants(entry)) == (True, [after("1h")])


def test_expires_ends_the_schedule():
    beat_task(expires=after("30m"))
    assert instants(only("celery-beat")) == [after("15m")]


def test_an_overdue_run_is_pointed_out():
    beat_task(last_run_at=NOON - timedelta(minutes=20))
    entry = only("celery-beat")
    assert "The run due at 2027-03-01 11:55:00+00:00 is overdue and not made up." in entry["differences"]
    assert instants(entry)[0] == after("10m")


def test_kombu_type_markers_become_typed_arguments():
    beat_task(task=REPORT, args="[7]", kwargs='{"day": {"__type__": "date", "__value__": "2027-05-01"}}')
    new = only("celery-beat")["new"]
    assert (new["args"], new["kwargs"]) == ([7], {"day": "2027-05-01"})


def test_a_celery_name_finds_its_task_and_routing_carries_over(app):
    task = app.task(name="housekeeping", shared=False)(tidy)
    beat_task(task="housekeeping", queue="slow", priority=0, expire_seconds=30, headers='{"tenant": 1}')
    assert only("celery-beat")["reason"] == f"Register {__name__}.tidy first."
    register(task)
    new = only("celery-beat", "--apply")["new"]
    assert new["function"] == f"{__name__}.tidy"
    headers = {"tenant": 1, "periodic_task_name": "job"}
    assert new["routing"] == {"queue": "slow", "priority": 0, "expires": 30, "headers": headers}


def test_routing_is_dropped_with_a_word_for_a_plain_function():
    beat_task(queue="slow")
    entry = only("celery-beat")
    assert "routing" not in entry["new"]
    assert "queue no longer applies" in entry["differences"][0]


def test_beat_schedule_is_read_too(app):
    app.conf.timezone = "Asia/Tokyo"
    app.conf.beat_schedule = {
        "both": {"task": WORK, "schedule": 900},
        "weekly": {"task": REPORT, "schedule": crontab(0, 9, day_of_week={1, 3}), "args": (7,)},
        "often": {"task": WORK, "schedule": 2.5},
        "rounded": {"task": WORK, "schedule": timedelta(hours=1), "relative": True},
    }
    beat_task("both", enabled=False)
    both, weekly, often, rounded = entries("celery-beat")
    assert both["paused"]
    assert (trigger(weekly), weekly["next"][0]) == (("cron", "0 9 * * mon,wed"), "2027-03-03T09:00:00+09:00")
    assert instants(often)[0] == after("2.5s")
    assert rounded["status"] == "untranslatable"


def paste_advice(settings):
    block = re.search(r"^TICKWHEEL = \{$.*?^\}$", run_import("celery-beat"), re.M | re.S)[0]
    pasted = {"TICKWHEEL": getattr(settings, "TICKWHEEL", {})}
    exec(block, pasted)
    for entry in pasted["TICKWHEEL"]["FUNCTIONS"]:
        add_listed(entry)
    return pasted["TICKWHEEL"]


@pytest.mark.parametrize("name", ["billing.jobs.close_day", "tests.shop.tasks.gone", 'close: "the day"'])
def test_the_advice_for_another_services_task_works_and_keeps_the_settings(app, settings, name):
    settings.TICKWHEEL = {"WORKERS": 3, "FUNCTIONS": [WORK]}
    beat_task(task=name, args="[7]", queue="billing")
    assert paste_advice(settings) == {"WORKERS": 3, "FUNCTIONS": [WORK, f"celery:{name}"]}
    entry = only("celery-beat", "--apply")
    assert (entry["status"], entry["new"]["args"], entry["new"]["routing"]["queue"]) == (
        "stored",
        [7],
        "billing",
    )
    assert registry.resolve(entry["new"]["function"]).target.name == name
    assert name not in app.tasks


@pytest.mark.parametrize("finalized", [False, True])
def test_entries_that_signals_and_included_modules_add_are_read(app, tmp_path, monkeypatch, finalized):
    (tmp_path / f"included_{finalized}.py").write_text(
        "from celery import current_app as app\n"
        "@app.on_after_finalize.connect\n"
        f"def add(sender, **_): sender.add_periodic_task(60, sender.signature({WORK!r}), name='finalized')"
    )
    monkeypatch.syspath_prepend(tmp_path)

    @app.on_after_configure.connect
    def add(sender, **details):
        sender.add_periodic_task(30, sender.signature(WORK), name="configured")

    app.conf.include = [f"included_{finalized}"]
    if finalized:
        app.finalize()
    assert [(each["key"], each["status"]) for each in entries("celery-beat")] == [
        ("configured", "new"),
        ("finalized", "new"),
    ]


def test_old_results_go_on_being_deleted(app, settings, tmp_path):
    app.conf.result_backend = f"file://{tmp_path}"
    paste_advice(settings)
    entry = only("celery-beat", "--apply")
    assert (entry["key"], entry["status"]) == ("celery.backend_cleanup", "stored")
    assert trigger(entry) == ("cron", "0 4 * * *")


def test_a_schedule_that_periodic_declares_is_not_imported_as_well(monkeypatch):
    monkeypatch.setattr(decorators, "_declarations", {})
    periodic(key="declared", cron="0 9 * * 1", timezone="UTC")(tidy)
    for name, hour in (("same", "9"), ("later", "10")):
        beat_task(name, f"{__name__}.tidy", crontab={"minute": "0", "hour": hour, "day_of_week": "mon"})
    same, later = entries("celery-beat")
    assert (same["status"], same["reason"]) == ("left_out", "@periodic declares it already, as declared.")
    assert (later["status"], "Both run" in later["differences"][-1]) == ("new", True)


@pytest.mark.parametrize("extra", [{"enabled": False}, {"one_off": True}, {"expires": NOON}])
def test_what_limits_an_entry_of_beat_schedule_is_not_dropped(app, extra):
    entry = {"task": WORK, "schedule": 60}
    app.conf.beat_schedule = {"a": entry | extra, "b": entry | {"enabled": True, "one_off": False}}
    assert [each["status"] for each in entries("celery-beat")] == ["untranslatable", "new"]
