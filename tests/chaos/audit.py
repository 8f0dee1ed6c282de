"""Compares three records: what was asked for, what the functions wrote, and what the scheduler wrote."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.job_audit import Rules, audit_jobs, audit_queues

# An instant this near an edit may have been claimed just before it.
CLAIM_AHEAD = 100_000
# A key begins with the name of its function, and only this one is given a timeout.
WITH_TIMEOUT = "hang-"
NO_RULES = Rules({}, {})

ROWS = """
SELECT id, CASE WHEN origin = 'job' THEN args ->> 0 ELSE task_key END,
    (extract(epoch FROM scheduled_for) * 1000000)::bigint, attempt, instants, status, origin,
    CASE WHEN status = 'lost' OR strpos(reason, 'fell silent') > 0 THEN node END,
    node, status = 'failed' AND strpos(reason, 'Its process') > 0,
    queue, (extract(epoch FROM started_at) * 1000000)::bigint,
    status = 'lost' AND strpos(reason, 'fell silent') = 0
FROM tickwheel_taskrun
"""
EDITS = "SELECT key, origin, step, began, ended FROM journal ORDER BY id"


class Row(NamedTuple):
    id: int
    key: str
    instant: int
    attempt: int
    instants: int
    status: str
    origin: str
    lost_on: str | None  # also if that node thawed, and corrected the row
    node: str = ""
    died: bool = False  # It failed because its process ended.
    queue: str = "default"
    started_at: int | None = None
    cut_off: bool = False  # It was lost to an orderly shutdown.


class Edit(NamedTuple):
    key: str
    origin: int
    step: int | None
    began: int
    ended: int

    def grid(self, after, until):
        first = self.origin + max(0, (after - self.origin) // self.step + 1) * self.step
        return range(first, until + 1, self.step)


@dataclass
class Findings:
    counts: Counter = field(default_factory=Counter)
    problems: dict = field(default_factory=lambda: defaultdict(list))  # kind: examples

    def add(self, kind, examples):
        for example in examples:
            self.problems[kind].append(example)


def audit(edits, rows, log, end, harmed_pids, *, enqueued=(), ends=(), rules=NO_RULES):
    """`harmed_pids` are the nodes and workers that were struck, and the workers that a function crashed."""
    findings, rows = Findings(), {row[0]: Row(*row) for row in rows}
    started_in, began, keys = _audit_starts(findings, rows, log, harmed_pids)
    audit_jobs(findings, dict(enqueued), rows.values(), keys)
    audit_queues(findings, rules, rows.values(), began, dict(map(int, line.split()) for line in ends))
    _audit_outcomes(findings, rows, started_in, harmed_pids)
    edits_of, rows_of = defaultdict(list), defaultdict(list)
    for edit in edits:
        edits_of[edit[0]].append(Edit(*edit))
    for row in rows.values():
        findings.counts[row.status] += row.instants
        if row.origin == "schedule":
            rows_of[row.key].append(row)
        if row.status in ("queued", "running"):
            findings.add("left unfinished", [row])
        elif row.lost_on and _pid(row.lost_on) not in harmed_pids:
            findings.add("lost on a healthy node", [row])
    for key, history in edits_of.items():
        _audit_instants(findings, key, history, rows_of[key], end)
    return findings


def _pid(node):
    return int(node.split(":")[1]) if node else None


def _audit_starts(findings, rows, log, harmed_pids):
    """Returns the pid in which each run started, the time at which it did, and the keys that started."""
    started_in, began, seen = {}, {}, set()
    for line in log:
        run_id, key, instant, attempt, at, pid = line.split()
        row, start = rows.get(int(run_id)), (key, int(instant), int(attempt))
        if row is None or (row.key, row.instant, row.attempt) != start:
            findings.add("starts without a row", [line])
        elif row.status == "cancelled" and row.started_at and int(pid) in harmed_pids:
            pass  # It had been asked to make way for a newer instant when its worker died.
        elif row.status not in ("succeeded", "failed", "timed_out", "deferred", "lost", "running"):
            findings.add("starts that their row denies", [row])
        if int(at) < int(instant):
            findings.add("early starts", [line])
        if start in seen:
            findings.add("duplicates", [line])
        seen.add(start)
        started_in[int(run_id)], began[int(run_id)] = int(pid), int(at)
        findings.counts["starts"] += 1
    return started_in, began, {key for key, _, _ in seen}


def _audit_outcomes(findings, rows, started_in, harmed_pids):
    # A run that never logged a start names no worker, so any harm done under its node has to excuse it.
    troubled = {row.node for row in rows.values() if started_in.get(row.id) in harmed_pids}
    for row in rows.values():
        timed_out = row.status == "timed_out"
        if timed_out and not row.key.startswith(WITH_TIMEOUT):
            findings.add("timeouts of tasks that have none", [row])
        findings.counts["died"] += row.died
        if row.id in started_in:
            if row.died and not {started_in[row.id], _pid(row.node)} & harmed_pids:
                findings.add("deaths of a healthy worker", [row])
        elif (row.died or timed_out) and (row.node in troubled or _pid(row.node) in harmed_pids):
            findings.counts["cut off before the first line"] += 1
        elif row.status in ("succeeded", "failed", "timed_out", "deferred"):
            findings.add("outcomes without a start", [row])


def _audit_instants(findings, key, history, rows, end):
    owed, allowed = set(), set()
    for edit, following in pairwise([*history, Edit(key, 0, None, end, end)]):
        if edit.step:
            owed.update(edit.grid(edit.ended + CLAIM_AHEAD, min(following.began, end)))
            allowed.update(edit.grid(edit.began, min(following.ended + CLAIM_AHEAD, end)))
    steps = {edit.origin % 1000: edit.step for edit in history if edit.step}
    failed = {(r.instant, r.attempt) for r in rows if r.status in ("failed", "timed_out") or r.lost_on}
    covered = Counter()
    for row in rows:
        if row.attempt == 1:
            step = steps.get(row.instant % 1000, 1)
            covered.update(range(row.instant, row.instant + row.instants * step, step))
        elif (row.instant, row.attempt - 1) not in failed:
            findings.add("retries without a failure", [row])
    findings.counts["instants"] += len(owed | covered.keys())
    findings.add("unaccounted", ((key, instant) for instant in owed - covered.keys()))
    findings.add("instants that were never due", ((key, instant) for instant in covered.keys() - allowed))
    findings.add("instants on two rows", ((key, instant) for instant, n in covered.items() if n > 1))
