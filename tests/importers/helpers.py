import json
from datetime import datetime
from io import StringIO

from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

from tests.importers import old_tables as old
from tests.support.rig import NOON, after

WORK = "tests.shop.tasks.work"
REPORT = "tests.shop.tasks.send_report"


def run_import(source, *flags, stdout=None):
    call_command("tickwheel", "import", source, *flags, stdout=(stdout := stdout or StringIO()))
    return stdout.getvalue()


def entries(source, *flags):
    return json.loads(run_import(source, "--json", *flags))["schedules"]


def only(source, *flags):
    (entry,) = entries(source, *flags)
    return entry


def instants(entry):
    return [datetime.fromisoformat(text) for text in entry["next"]]


def trigger(entry):
    return entry["new"]["trigger"], entry["new"]["trigger_config"]


def create(model, naive_zone=None, **values):
    """With USE_TZ off, times are stored as naive times in `naive_zone`."""
    for name, value in values.items():
        if isinstance(value, datetime) and not settings.USE_TZ:
            values[name] = timezone.make_naive(value, naive_zone)
    return model.objects.create(**values)


def beat_task(name="job", task=WORK, *, crontab=None, clocked=None, every=15, period="minutes", **values):
    if crontab is not None:
        values["crontab_id"] = create(old.Crontab, **crontab).pk
    elif clocked:
        values |= {"clocked_id": create(old.Clocked, NOON.tzinfo, clocked_time=clocked).pk, "one_off": True}
    elif every:
        values["interval_id"] = create(old.Interval, every=every, period=period).pk
    return create(old.BeatTask, NOON.tzinfo, name=name, task=task, **{"date_changed": NOON} | values)


def job(trigger, next_run_time=after("1h"), key="job", func="tests.shop.tasks:work", **state):  # noqa: B008
    (data,) = old.pickled([old.job_state(func, trigger, next_run_time, **state)])
    return create(old.Job, id=key, next_run_time=next_run_time, job_state=data)


def q_schedule(schedule_type="H", func=WORK, **values):
    return create(
        old.QSchedule, func=func, schedule_type=schedule_type, **{"next_run": after("10m")} | values
    )
