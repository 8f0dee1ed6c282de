"""Each check of jobs and queues can fail."""

import pytest

from tests.chaos.audit import Row, audit
from tests.chaos.job_audit import Rules

S = 1_000_000
JOB = Row(1, "job-1", S, 1, 1, "succeeded", "job", None)
AGAIN = JOB._replace(id=2, attempt=2)
FAILED, DEFERRED = JOB._replace(status="failed"), JOB._replace(status="deferred")
LOST = JOB._replace(status="lost", lost_on="host:7:x")
CUT_OFF = LOST._replace(cut_off=True)


def start(row, at=S):
    return f"{row.id} {row.key} {row.instant} {row.attempt} {at} 20"


def problems(rows, log, enqueued, **more):
    return audit([], rows, log, 0, {7}, enqueued=enqueued, **more).problems.keys()


@pytest.mark.parametrize(
    ("rows", "retries", "expected"),
    [
        ([JOB], 0, set()),
        ([], 0, {"jobs without a row"}),
        ([JOB._replace(status="running")], 0, {"left unfinished"}),
        ([JOB, JOB._replace(id=2)], 0, {"duplicates", "jobs with attempts missing or doubled"}),
        ([AGAIN], 1, {"jobs with attempts missing or doubled"}),
        ([JOB, AGAIN], 1, {"attempts that no job was owed"}),
        ([FAILED, AGAIN], 1, set()),
        ([FAILED, AGAIN._replace(status="failed")], 1, set()),
        ([FAILED, AGAIN], 0, {"attempts that no job was owed"}),
        ([FAILED], 1, {"jobs that were owed another attempt"}),
        ([DEFERRED, AGAIN], 0, set()),
        ([DEFERRED], 0, {"jobs that were owed another attempt"}),
        ([DEFERRED, AGAIN._replace(status="failed")], 1, {"jobs that were owed another attempt"}),
        ([LOST], 0, set()),
        ([LOST._replace(status="succeeded"), AGAIN], 1, set()),
        ([CUT_OFF, AGAIN], 0, {"attempts that no job was owed"}),
        ([CUT_OFF, AGAIN._replace(status="failed")], 1, {"jobs that were owed another attempt"}),
    ],
)
def test_a_job_gets_the_attempts_that_it_is_owed(rows, retries, expected):
    assert problems(rows, map(start, rows), {"job-1": retries}) == expected


def test_an_attempt_starts_once_and_not_early():
    assert problems([JOB], [start(JOB)] * 2, {"job-1": 0}) == {"duplicates"}
    assert problems([JOB], [start(JOB, S - 1)], {"job-1": 0}) == {"early starts"}
    assert problems([JOB], [], {"job-1": 0}) == {"outcomes without a start"}
    assert problems([JOB._replace(status="skipped")], [], {"job-1": 0}) == {"jobs that were dropped"}


def test_a_job_that_was_rolled_back_leaves_no_trace():
    assert problems([], [start(JOB)], {}) == {"rolled-back jobs that ran", "starts without a row"}
    assert problems([JOB._replace(status="cancelled")], [], {}) == {"rolled-back jobs that were stored"}


def queue_problems(rules, spans, **last):
    """A job for each span, in seconds. `last` changes the last one's row."""
    rows = [JOB._replace(id=n, key=f"job-{n}", queue="q") for n in range(len(spans))]
    rows[-1] = rows[-1]._replace(**last)
    log = [start(row, int(began * S)) for row, (began, _) in zip(rows, spans, strict=True)]
    ends = [f"{n} {int(ended * S)}" for n, (_, ended) in enumerate(spans) if ended]
    return problems(rows, log, {row.key: 0 for row in rows}, ends=ends, rules=rules)


def test_a_limit_counts_the_runs_of_its_queue_that_were_not_lost():
    rules, crowded = Rules({"q": 2}, {}), [(1, 5), (2, 4), (3, 6)]
    assert queue_problems(rules, crowded) == {"limits exceeded"}
    assert queue_problems(rules, [(1, 5), (2, 4), (3, None)]) == {"limits exceeded"}
    assert not queue_problems(rules, [(1, 5), (2, 3), (3, 6)])
    assert not queue_problems(rules, crowded, queue="other")
    assert not queue_problems(rules, crowded, lost_on="host:7:x")


def test_a_rate_holds_in_any_second_and_not_only_in_whole_ones():
    rules, crowded = Rules({}, {"q": 2}), [(5.8, 9), (5.9, 9), (6.1, 9)]
    assert queue_problems(rules, crowded) == {"rates exceeded"}
    assert not queue_problems(rules, [(5.8, 9), (5.9, 9), (6.8, 9)])
    assert not queue_problems(rules, crowded, started_at=2 * S)
