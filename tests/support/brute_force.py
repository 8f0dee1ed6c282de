"""What a report should say, worked out from the rows one by one."""

from collections import Counter
from datetime import timedelta

from django_tickwheel.models.histogram import Histogram, in_bucket
from django_tickwheel.models.summary import Summary

TIMED = ("succeeded", "failed", "timed_out", "deferred")
FAILED = ("failed", "timed_out", "lost")


def histogram(spans):
    def bucket(span):
        # The least n for which the span less half a microsecond is at most 10 ** (n / 24).
        micros = span // timedelta(microseconds=1)
        return len(str((2 * micros - 1) ** 24 // 2**24)) if micros > 1 else 0

    return Histogram(" ".join(in_bucket(bucket(span), 1) for span in spans))


def by_hand(rows, retried=()):
    """`retried` has the ids of the attempts that another followed."""
    statuses = Counter(run.status for run in rows)
    last = Counter(run.status for run in rows if run.id not in retried)
    durations = [run.duration for run in rows if run.status in TIMED and run.started_at]
    latenesses = [run.lateness for run in rows if run.started_at]
    return Summary(
        len(rows),
        statuses["succeeded"],
        sum(statuses[status] for status in FAILED),
        *(sum(run.instants for run in rows if run.status == status) for status in ("skipped", "missed")),
        len(latenesses),
        len(durations),
        sum(durations, timedelta()),
        sum(latenesses, timedelta()),
        max(durations, default=None),
        max(latenesses, default=None),
        statuses["deferred"],
        last["succeeded"],
        sum(last[status] for status in FAILED),
        histogram(durations),
        histogram(latenesses),
    )
