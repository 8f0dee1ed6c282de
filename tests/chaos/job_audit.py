"""Audits what only jobs and queues promise. `audit` holds a job's starts to the rules of any run."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

# A node reads the time from the database, and a function from its host.
CLOCK_ERROR = 10_000

ENQUEUED = "SELECT key, retries FROM enqueued"


class Rules(NamedTuple):
    limits: dict  # Each queue has its most runs at once.
    rates: dict  # Each queue has its most starts in a second.


def most_at_once(spans):
    """Of (began, ended) pairs. One that ends makes room for one that begins at that moment."""
    steps = sorted(step for began, ended in spans for step in ((began, 1), (ended, -1)))
    return max(accumulate(change for _, change in steps), default=0)


def audit_jobs(findings, enqueued, rows, started_keys):
    """`enqueued` has the retries of each job whose transaction committed."""
    attempts_of = defaultdict(list)
    for row in rows:
        if row.origin == "job":
            attempts_of[row.key].append(row)
    findings.counts["jobs"] = len(enqueued)
    findings.add("jobs without a row", enqueued.keys() - attempts_of.keys())
    findings.add("rolled-back jobs that were stored", attempts_of.keys() - enqueued.keys())
    ran = {key for key in started_keys if key.startswith("job-")}
    findings.add("rolled-back jobs that ran", ran - enqueued.keys())
    for key in attempts_of.keys() & enqueued.keys():
        _audit_attempts(findings, sorted(attempts_of[key], key=lambda row: row.attempt), enqueued[key])


def _audit_attempts(findings, rows, retries):
    if [row.attempt for row in rows] != list(range(1, len(rows) + 1)):
        findings.add("jobs with attempts missing or doubled", [rows])
        return
    spent = 0
    for row in rows:
        failed = row.status in ("failed", "timed_out") or row.lost_on
        free = row.status == "deferred" or (row.cut_off and retries)
        owed = bool(free or (failed and spent < retries))
        spent += not free
        if row is not rows[-1] and not owed:
            findings.add("attempts that no job was owed", [row])
        elif row is rows[-1] and owed:
            findings.add("jobs that were owed another attempt", [row])
        elif row.status in ("skipped", "missed", "cancelled"):
            findings.add("jobs that were dropped", [row])


def audit_queues(findings, rules, rows, began, ended):
    """`began` and `ended` are the functions' own times, by run. One that was killed has no end."""
    started = [row for row in rows if row.id in began]
    for queue, limit in rules.limits.items():
        # A lost run holds no slot, though a node that was only frozen goes on with it.
        held = [row.id for row in started if row.queue == queue and not row.lost_on]
        most = most_at_once((began[run], ended.get(run, began[run] + 1)) for run in held)
        findings.counts["most at once under a limit"] = most
        if most > limit:
            findings.add("limits exceeded", [(queue, most)])
    for queue, rate in rules.rates.items():
        starts = [(row.started_at or began[row.id], began[row.id]) for row in started if row.queue == queue]
        findings.counts["starts under a rate"] += len(starts)
        findings.add("rates exceeded", ((queue, crowd) for crowd in crowds(starts, rate)))


def crowds(starts, rate):
    """The groups of more than `rate` starts that certainly fell within one second.

    A start is two times, its row's and its function's, as a process can be held up between them.
    """
    starts = sorted(map(sorted, starts))
    groups = (starts[first : first + rate + 1] for first in range(len(starts) - rate))
    return [group for group in groups if max(map(max, group)) - group[0][0] < 1_000_000 - CLOCK_ERROR]
