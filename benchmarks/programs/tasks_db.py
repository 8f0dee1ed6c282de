"""django-tasks-db, which is served by its own `db_worker`."""

from django.db import transaction

from benchmarks.programs import django_tasks, median_rates

enqueue_now = django_tasks.enqueue_now


def enqueue_together(count, work="instant", argument=None):
    """It has no call for many, so they share a transaction."""
    function = getattr(django_tasks, work)
    with transaction.atomic():
        for number in range(count):
            function.enqueue(argument or number)


def enqueue_rates(**sizes):
    return median_rates(django_tasks.instant.enqueue, enqueue_together, **sizes)
