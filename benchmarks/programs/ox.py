"""django-ox, which is served by its own `ox_worker`."""

from django_ox.bulk import enqueue_many

from benchmarks.programs import django_tasks, median_rates

enqueue_now = django_tasks.enqueue_now


def enqueue_together(count, work="instant", argument=None):
    enqueue_many(getattr(django_tasks, work), [([argument or number], {}) for number in range(count)])


def enqueue_rates(**sizes):
    return median_rates(django_tasks.instant.enqueue, enqueue_together, **sizes)
