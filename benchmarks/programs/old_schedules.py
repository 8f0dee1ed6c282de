"""Fills another scheduler's table with a mix of schedules, one in ten of them paused."""

from datetime import timedelta
from random import Random

from django.db import connection, transaction
from django.utils import timezone

from tests.importers import old_tables as old

FUNCTION = "benchmarks.programs.tickwheel.instant"
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"]


def fill(source, count):
    with connection.schema_editor() as editor:
        for model in old.MODELS:
            editor.create_model(model)
    random, now = Random(1), timezone.now()
    times = [now + timedelta(seconds=random.randint(3600, 20 * 86400)) for _ in range(count)]
    with transaction.atomic():
        rows = list(SOURCES[source](random, times))
        type(rows[0]).objects.bulk_create(rows, batch_size=1000)


def celery_beat(random, times):
    intervals = [old.Interval.objects.create(every=every).pk for every in (5, 15, 60, 1440)]
    crontabs = [
        old.Crontab.objects.create(minute=minute, hour=hour, day_of_week=days, timezone=zone).pk
        for minute in range(0, 60, 5)
        for hour in range(24)
        for days in ("*", "mon-fri")
        for zone in ZONES
    ]
    for n, at in enumerate(times):
        kind = {"crontab_id": random.choice(crontabs)} if n % 3 else {"interval_id": random.choice(intervals)}
        last_run = at - timedelta(days=20)
        yield old.BeatTask(
            name=f"task-{n}", task=FUNCTION, args=f"[{n}]", last_run_at=last_run, enabled=n % 10 > 0, **kind
        )


def apscheduler(random, times):
    def trigger(n, at):
        if n % 3:
            return old.cron_trigger(random.choice(ZONES), hour=at.hour, minute=at.minute // 5 * 5)
        return old.interval_trigger(timedelta(minutes=random.choice([5, 15, 60, 1440])), at)

    states = [old.job_state(FUNCTION, trigger(n, at), at, args=(n,)) for n, at in enumerate(times)]
    for n, data in enumerate(old.pickled(states)):
        yield old.Job(id=f"task-{n}", next_run_time=times[n] if n % 10 else None, job_state=data)


def django_q2(random, times):
    for n, at in enumerate(times):
        yield old.QSchedule(
            func=FUNCTION,
            args=f"({n},)",
            kwargs="{}",
            schedule_type=random.choice(["O", "I", "H", "D", "W", "M", "C", "C"]),
            minutes=15,
            cron=f"{at.minute // 5 * 5} {at.hour} * * *",
            repeats=-1 if n % 10 else 0,
            next_run=at + timedelta(days=4) if at.day > 28 else at,  # later days slip, and are refused
        )


SOURCES = {"celery-beat": celery_beat, "apscheduler": apscheduler, "django-q2": django_q2}
