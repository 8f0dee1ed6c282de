"""Tickwheel in celery-beat's place: the same Celery settings, with each run on record."""

from celery import Celery
from django.conf import settings
from django.core.management import call_command

from benchmarks.programs import soon
from benchmarks.programs.tickwheel import moment
from django_tickwheel import register, scheduler

app = Celery(broker=settings.BENCHMARK_BROKER)
app.conf.update(task_ignore_result=True, result_expires=None, timezone="UTC")


@register
@app.task(name="instant")
def instant(due: float) -> None: ...


def add_repeating(count, rate):
    call_command("flush", interactive=False, verbosity=0)
    first, interval = soon(count, per_second=8000), round(count / rate, 3)
    scheduler.add_many(
        {
            "key": f"task-{due}",
            "function": instant,
            "args": [due],
            "interval": interval,
            "start_time": moment(due),
        }
        for due in (first + number / rate for number in range(count))
    )
