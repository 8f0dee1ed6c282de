"""The functions of the peers that are backends of django.tasks."""

from django.tasks import task

from benchmarks.programs import now_and_then
from benchmarks.programs.notes import note, note_at_once
from benchmarks.programs.work import compute, look_up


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
