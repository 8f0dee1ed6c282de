"""APScheduler 3 on its SQLAlchemy store, or in memory. It keeps no history."""

import json
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.blocking import BlockingScheduler
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from django.conf import settings
from django.contrib.auth.models import User

from benchmarks.programs import ZONES, phases, soon
from benchmarks.programs.notes import note, note_latest

moment = partial(datetime.fromtimestamp, tz=UTC)
PLAN = Path("plan.json")

# However late a job is, it runs once: none is dropped for its lateness.
JOB_OPTIONS = {"coalesce": True, "misfire_grace_time": None, "max_instances": 1}


def instant(first):
    note_latest(first)


def query(first):
    note_latest(first)
    User.objects.filter(pk=1).exists()


def once(due):
    note(due)


def build(store):
    return BlockingScheduler(
        jobstores={"default": store}, executors={"default": ThreadPoolExecutor(16)}, timezone=UTC
    )


def add_job(scheduler, function, trigger, first):
    return scheduler.add_job(function, trigger, args=[first], next_run_time=moment(first), **JOB_OPTIONS)


def repeating_jobs(scheduler, count, work, cron=False):
    first = soon(count, per_second=8000)
    for number, phase in enumerate(phases(count, first)):
        if cron:
            trigger = CronTrigger(second="*", timezone=ZONES[number % len(ZONES)])
        else:
            trigger = IntervalTrigger(seconds=1, start_date=moment(phase), timezone=UTC)
        yield add_job(scheduler, globals()[work], trigger, first if cron else phase)


def add_repeating(**plan):
    # APScheduler's manual has jobs added by the process that runs them.
    PLAN.write_text(json.dumps(plan))


def store():
    if not settings.BENCHMARK_URL:
        return MemoryJobStore()
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

    # A SQLite file is in WAL mode already, from Django's migrations.
    return SQLAlchemyJobStore(settings.BENCHMARK_URL.replace("postgres:", "postgresql+psycopg:"))


def serve():
    jobs = store()
    scheduler = build(jobs)
    if settings.BENCHMARK_URL:
        jobs.jobs_t.drop(jobs.engine, checkfirst=True)
    list(repeating_jobs(scheduler, **json.loads(PLAN.read_text())))
    scheduler.start()
