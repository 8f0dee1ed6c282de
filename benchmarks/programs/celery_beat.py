"""django-celery-beat, with Redis and one worker. It keeps no history, and results are off."""

import json
import time
from datetime import UTC, datetime

from celery import Celery
from django.conf import settings
from django.core.management import call_command
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from benchmarks.programs import DAY, now_and_then, per_second, phases, soon
from benchmarks.programs.notes import note, note_latest

app = Celery(broker=settings.BENCHMARK_BROKER)
app.conf.update(task_ignore_result=True, result_expires=None, worker_prefetch_multiplier=64, timezone="UTC")

app.task(name="instant")(note_latest)
app.task(name="once")(note)


def every(seconds):
    return IntervalSchedule.objects.get_or_create(every=seconds, period=IntervalSchedule.SECONDS)[0]


def row(name, work, schedule, due):
    last_run = datetime.fromtimestamp(due - schedule.every, UTC)
    return PeriodicTask(name=name, task=work, interval=schedule, args=json.dumps([due]), last_run_at=last_run)


def store(rows):
    PeriodicTask.objects.bulk_create(rows, batch_size=2000)


def add_repeating(count, work):
    call_command("flush", interactive=False, verbosity=0)
    second = every(1)
    store(row(f"task-{due}", work, second, due) for due in phases(count, soon(count, per_second=8000)))


def add_idle(count):
    daily, now = every(DAY), time.time()
    store(row(f"idle-{number}", "once", daily, now + DAY) for number in range(count))
    row("due", "once", daily, now).save()


def add_now(count):
    daily = every(DAY)
    for now in now_and_then(count):
        row(f"now-{now}", "once", daily, now).save()


def adding_rates(single, many):
    daily, due = every(DAY), time.time() + DAY

    def add_singly():
        for number in range(single):
            row(f"single-{number}", "once", daily, due).save()

    def add_together():
        store(row(f"many-{number}", "once", daily, due) for number in range(many))

    return per_second(single, add_singly), per_second(many, add_together)


def serve(max_interval=None):
    scheduler = "django_celery_beat.schedulers:DatabaseScheduler"
    app.Beat(scheduler=scheduler, max_interval=max_interval, loglevel="WARNING").run()


def work(max_interval=None):
    app.worker_main(["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"])
