"""Each check of the audit and of the soak can fail."""

import pytest

from tests.chaos.audit import Edit, Row, audit
from tests.chaos.soak import Sample, still_growing

S = 1_000_000
EDITS = [Edit("a", 10 * S, S, 0, 0), Edit("a", 10 * S, None, 13 * S + 5, 13 * S + 9)]
RAN = Row(1, "a", 10 * S, 1, 1, "succeeded", "schedule", None)
MISSED = Row(2, "a", 11 * S, 1, 3, "missed", "schedule", None)
START = f"1 a {10 * S} 1 {10 * S + 7}"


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
        ([RAN, MISSED], [f"1 a {10 * S} 1 {10 * S - 1}"], {"early starts"}),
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
    ],
)
def test_the_audit_names_what_is_wrong(rows, log, problems):
    assert audit(EDITS, rows, log, 20 * S, {7}).problems.keys() == problems


def test_the_soak_tells_warming_up_from_leaking():
    warming = [Sample(n, 60 + min(n, 20), 20, 30, 10) for n in range(100)]
    assert still_growing(warming) == []
    leaking = [Sample(n, 60 + n / 5, 20, 30, 10 + n // 20) for n in range(100)]
    assert still_growing(leaking) == ["megabytes", "connections"]
