"""The same jobs for django-tasks-db, which is served by its own `db_worker`."""

import time

import django
from django.db import transaction

from benchmarks.programs import now_and_then, per_second
from benchmarks.programs.notes import note, note_at_once
from benchmarks.programs.tickwheel import compute, look_up

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def picked_up(due):
    note_at_once("pickups", due)


@task
def instant(number):
    note(0)


@task
def query(number):
    note(0)
    look_up(number)


@task
def computing(steps):
    note(0)
    compute(steps)


def enqueue_now(count):
    for now in now_and_then(count):
        picked_up.enqueue(now)


def enqueue_singly(count):
    return per_second(count, lambda: [instant.enqueue(n) for n in range(count)])


def enqueue_together(count, work="instant", argument=1):
    """It has no call for many, so they share a transaction."""
    function, began = globals()[work], time.perf_counter()
    with transaction.atomic():
        for _ in range(count):
            function.enqueue(argument)
    return time.perf_counter() - began
