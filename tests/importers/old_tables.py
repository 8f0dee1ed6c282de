"""Look-alikes of the other schedulers' tables and pickles, for where those packages are not installed.

test_real_packages.py holds the readers to the real ones.
"""

import pickle
import sys
from datetime import UTC, datetime
from functools import cache
from types import ModuleType
from unittest.mock import patch
from zoneinfo import ZoneInfo

from django.apps.registry import Apps
from django.db import models

_apps = Apps()
MODELS = []
LONG_AGO = datetime(2027, 1, 1, tzinfo=UTC)


def table(db_table, **fields):
    meta = type("Meta", (), {"app_label": "old", "db_table": db_table, "apps": _apps})
    MODELS.append(type(db_table, (models.Model,), {"__module__": __name__, "Meta": meta, **fields}))
    return MODELS[-1]


def text(default=None):
    return models.TextField(null=True, default=default)


def number(default=None):
    return models.IntegerField(null=True, default=default)


def moment():
    return models.DateTimeField(null=True)


Interval = table("django_celery_beat_intervalschedule", every=number(), period=text("minutes"))
Crontab = table(
    "django_celery_beat_crontabschedule",
    **{name: text("*") for name in ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")},
    timezone=text("UTC"),
)
Solar = table("django_celery_beat_solarschedule", event=text("sunset"), latitude=number(), longitude=number())
Clocked = table("django_celery_beat_clockedschedule", clocked_time=moment())
BeatTask = table(
    "django_celery_beat_periodictask",
    **{
        name: text()
        for name in ("name", "task", "args", "kwargs", "headers", "queue", "exchange", "routing_key")
    },
    **{f"{kind}_id": number() for kind in ("interval", "crontab", "solar", "clocked")},
    **{name: moment() for name in ("expires", "start_time", "last_run_at", "date_changed")},
    priority=number(),
    expire_seconds=number(),
    total_run_count=number(0),
    one_off=models.BooleanField(default=False),
    enabled=models.BooleanField(default=True),
)
Job = table(
    "django_apscheduler_djangojob",
    id=models.CharField(max_length=255, primary_key=True),
    next_run_time=moment(),
    job_state=models.BinaryField(),
)
QSchedule = table(
    "django_q_schedule",
    **{
        n: text()
        for n in ("name", "func", "hook", "args", "kwargs", "cron", "cluster", "intended_date_kwarg")
    },
    schedule_type=text("H"),
    minutes=number(),
    repeats=number(-1),
    next_run=moment(),
)

_modules = {}


@cache
def _class(path):
    module, _dot, name = f"apscheduler.triggers.{path}".rpartition(".")
    _modules.setdefault("apscheduler", ModuleType("apscheduler"))
    kind = type(name, (), {"__module__": module})
    setattr(_modules.setdefault(module, ModuleType(module)), name, kind)
    return kind


def look_alike(path, **state):
    instance = _class(path)()
    vars(instance).update(state)
    return instance


def interval_trigger(interval, start_date=LONG_AGO, **state):
    state = {"version": 2, "timezone": ZoneInfo("UTC"), "end_date": None, "jitter": None} | state
    return look_alike("interval.IntervalTrigger", interval=interval, start_date=start_date, **state)


def date_trigger(run_date):
    return look_alike("date.DateTrigger", version=1, run_date=run_date)


def cron_trigger(zone="UTC", **given):
    """Each field is a single number. Minute and second are 0 unless given."""
    classes = {"month": "Month", "day": "DayOfMonth", "week": "Week", "day_of_week": "DayOfWeek"}
    fields = []
    for name in ("year", "month", "day", "week", "day_of_week", "hour", "minute", "second"):
        value = ({"minute": 0, "second": 0} | given).get(name)
        kind, state = ("All", {}) if value is None else ("Range", {"first": value, "last": value})
        terms = [look_alike(f"cron.expressions.{kind}Expression", step=None, **state)]
        path = f"cron.fields.{classes.get(name, 'Base')}Field"
        fields.append(look_alike(path, name=name, is_default=name not in given, expressions=terms))
    unset = dict.fromkeys(("start_date", "end_date", "jitter"))
    return look_alike("cron.CronTrigger", version=2, timezone=ZoneInfo(zone), fields=fields, **unset)


def job_state(func, trigger, next_run_time, **state):
    defaults = {"version": 1, "executor": "default", "args": (), "kwargs": {}, "name": "work"}
    defaults |= {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
    return defaults | {"func": func, "trigger": trigger, "next_run_time": next_run_time} | state


def pickled(states, protocol=5):
    with patch.dict(sys.modules, _modules):
        return [pickle.dumps(state, protocol) for state in states]
