"""Each check of the audit and of the soak can fail."""

import pytest

from tests.chaos.audit import Edit, Row, audit
from tests.chaos.soak import Sample, still_growing

S = 1_000_000
EDITS = [Edit("a", 10 * S, S, 0, 0), Edit("a", 10 * S, None, 13 * S + 5, 13 * S + 9)]
RAN = Row(1, "a", 10 * S, 1, 1, "succeeded", "schedule", None)
MISSED = Row(2, "a", 11 * S, 1, 3, "missed", "schedule", None)
START = f"1 a {10 * S} 1 {10 * S + 7} 20"
DIED = RAN._replace(status="failed", node="host:8:x", died=True)
CANCELLED = RAN._replace(status="cancelled", started_at=10 * S)
HARMED = {7, 21}  # a node and a worker


@pytest.mark.parametrize(
    ("rows", "log", "problems"),
    [
        ([RAN, MISSED], [START], set()),
        ([RAN, MISSED], [START, START], {"duplicates"}),
        ([RAN, MISSED._replace(instants=2)], [START], {"unaccounted"}),
        ([RAN, MISSED._replace(instants=4)], [START], {"instants that were never due"}),
        ([RAN, MISSED._replace(instant=10 * S, instants=4)], [START], {"instants on two rows"}),
        ([MISSED], [START], {"starts without a row", "unaccounted"}),
        ([RAN, MISSED], [], {"outcomes without a start"}),
        ([RAN._replace(status="skipped"), MISSED], [START], {"starts that their row denies"}),
        ([RAN._replace(status="running"), MISSED], [START], {"left unfinished"}),
        ([RAN._replace(status="lost", lost_on="host:7:x"), MISSED], [], set()),
        ([RAN._replace(status="lost", lost_on="host:8:x"), MISSED], [], {"lost on a healthy node"}),
        ([RAN, MISSED], [f"1 a {10 * S} 1 {10 * S - 1} 20"], {"early starts"}),
        (
            [RAN, MISSED, RAN._replace(id=3, attempt=2, status="cancelled")],
            [START],
            {"retries without a failure"},
        ),
        (
            [RAN._replace(lost_on="host:7:x"), MISSED, RAN._replace(id=3, attempt=2, status="cancelled")],
            [START],
            set(),
        ),
        ([DIED, MISSED], [START.replace(" 20", " 21")], set()),
        ([CANCELLED, MISSED], [START.replace(" 20", " 21")], set()),
        ([CANCELLED, MISSED], [START], {"starts that their row denies"}),
        ([DIED, MISSED], [START], {"deaths of a healthy worker"}),
        ([DIED, MISSED], [], {"outcomes without a start"}),
        ([DIED._replace(node="host:7:x"), MISSED], [], set()),
        ([DIED._replace(node="host:7:x", died=False), MISSED], [], {"outcomes without a start"}),
        ([DIED, MISSED, DIED._replace(id=3, attempt=2)], [f"3 a {10 * S} 2 {11 * S} 21"], set()),
        ([RAN._replace(status="timed_out"), MISSED], [START], {"timeouts of tasks that have none"}),
    ],
)
def test_the_audit_names_what_is_wrong(rows, log, problems):
    assert audit(EDITS, rows, log, 20 * S, HARMED).problems.keys() == problems


def test_a_task_with_a_timeout_may_time_out_and_be_retried_once_it_has_started():
    first = RAN._replace(key="hang-1", status="timed_out")
    rows = [first, first._replace(id=2, attempt=2, status="cancelled")]
    edits = [Edit("hang-1", 10 * S, S, 0, 0)]
    assert not audit(edits, rows, [START.replace(" a ", " hang-1 ")], 10 * S, HARMED).problems
    assert audit(edits, rows, [], 10 * S, HARMED).problems.keys() == {"outcomes without a start"}


def test_the_soak_tells_warming_up_from_leaking():
    warming = [Sample(n, 60 + min(n, 20), 4, 20, 30, 10) for n in range(100)]
    assert still_growing(warming) == []
    leaking = [Sample(n, 60 + n / 5, 4, 20, 30, 10 + n // 20) for n in range(100)]
    assert still_growing(leaking) == ["megabytes", "connections"]
