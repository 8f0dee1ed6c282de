"""django-apscheduler: APScheduler on Django's ORM, with a row for each run."""

import pickle
import time
from datetime import UTC

from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger
from django.core.management import call_command
from django_apscheduler.jobstores import DjangoJobStore
from django_apscheduler.models import DjangoJob

from benchmarks.programs import DAY, soon
from benchmarks.programs.apscheduler import add_job, build, moment, once, repeating_jobs

# Never started: it only builds the jobs that `store` writes.
factory = build(MemoryJobStore())


def store(jobs):
    """Write the rows that DjangoJobStore would, but in bulk, as this is not what is measured."""
    rows = (
        DjangoJob(id=job.id, next_run_time=job.next_run_time, job_state=pickle.dumps(job.__getstate__()))
        for job in jobs
    )
    DjangoJob.objects.bulk_create(rows, batch_size=5000)


def add_repeating(**plan):
    call_command("flush", interactive=False, verbosity=0)
    store(repeating_jobs(factory, **plan))


def add_burst(count):
    due = soon(count, per_second=4000) + 2
    # Daily jobs: a one-off is deleted as it is submitted, and its run then goes unrecorded.
    daily = IntervalTrigger(days=1, start_date=moment(due), timezone=UTC)
    store(add_job(factory, once, daily, due) for _ in range(count))
    return due


def add_idle(count):
    now = time.time()
    daily = IntervalTrigger(days=1, timezone=UTC)
    store(add_job(factory, once, daily, now + DAY) for _ in range(count))
    store([add_job(factory, once, DateTrigger(moment(now), UTC), now)])


def serve():
    build(DjangoJobStore()).start()
