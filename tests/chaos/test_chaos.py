import pytest

from tests.chaos.faults import KINDS
from tests.chaos.harness import play, report
from tests.support.servers import Postgres
from tests.support.tools import require

pytestmark = pytest.mark.slow


def test_no_instant_is_repeated_or_unaccounted_for_under_every_kind_of_fault():
    require(Postgres)
    findings, faults = play(4000, len(KINDS), seed=1, rate=400, patience=60)
    assert not findings.problems, report(findings, faults)
    assert faults.keys() == set(KINDS)
    assert findings.counts["instants"] >= 4000
    assert findings.counts["starts"] > 3000
    assert findings.counts["edits"]
    assert findings.counts["died"]
    assert findings.counts["timed_out"]
    assert findings.counts["jobs"] > 50
    assert findings.counts["jobs rolled back"]
    assert findings.counts["deferred"]
    assert findings.counts["most at once under a limit"] > 1
    assert findings.counts["starts under a rate"] > 10


def test_the_audit_fails_without_the_guard():
    require(Postgres)
    findings, _ = play(800, 0, seed=1, rate=400, guard=False, patience=0)
    assert findings.problems["duplicates"]
    assert findings.problems["instants on two rows"]
    assert findings.problems["limits exceeded"]
    assert findings.problems["rates exceeded"]
