"""Compares three records: what was asked for, what the functions wrote, and what the scheduler wrote."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

# An instant this near an edit may have been claimed just before it.
CLAIM_AHEAD = 100_000

ROWS = """
SELECT id, task_key, (extract(epoch FROM scheduled_for) * 1000000)::bigint, attempt, instants, status, origin,
    CASE WHEN status = 'lost' OR strpos(reason, 'fell silent') > 0 THEN node END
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


def audit(edits, rows, log, end, harmed_pids):
    findings, rows = Findings(), {row[0]: Row(*row) for row in rows}
    _audit_starts(findings, rows, log)
    edits_of, rows_of = defaultdict(list), defaultdict(list)
    for edit in edits:
        edits_of[edit[0]].append(Edit(*edit))
    for row in rows.values():
        findings.counts[row.status] += row.instants
        if row.origin == "schedule":
            rows_of[row.key].append(row)
        if row.status in ("queued", "running"):
            findings.add("left unfinished", [row])
        elif row.lost_on and int(row.lost_on.split(":")[1]) not in harmed_pids:
            findings.add("lost on a healthy node", [row])
    for key, history in edits_of.items():
        _audit_instants(findings, key, history, rows_of[key], end)
    return findings


def _audit_starts(findings, rows, log):
    started, seen = set(), set()
    for line in log:
        run_id, key, instant, attempt, at = line.split()
        row, start = rows.get(int(run_id)), (key, int(instant), int(attempt))
        if row is None or (row.key, row.instant, row.attempt) != start:
            findings.add("starts without a row", [line])
        elif row.status not in ("succeeded", "failed", "lost", "running"):
            findings.add("starts that their row denies", [row])
        if int(at) < int(instant):
            findings.add("early starts", [line])
        if start in seen:
            findings.add("duplicates", [line])
        seen.add(start)
        started.add(int(run_id))
        findings.counts["starts"] += 1
    ran = (row for row in rows.values() if row.status in ("succeeded", "failed"))
    findings.add("outcomes without a start", (row for row in ran if row.id not in started))


def _audit_instants(findings, key, history, rows, end):
    owed, allowed = set(), set()
    for edit, following in pairwise([*history, Edit(key, 0, None, end, end)]):
        if edit.step:
            owed.update(edit.grid(edit.ended + CLAIM_AHEAD, min(following.began, end)))
            allowed.update(edit.grid(edit.began, min(following.ended + CLAIM_AHEAD, end)))
    steps = {edit.origin % 1000: edit.step for edit in history if edit.step}
    covered, failed = Counter(), {(r.instant, r.attempt) for r in rows if r.status == "failed" or r.lost_on}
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
