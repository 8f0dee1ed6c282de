"""Cases computed by a brute-force walk of the clock."""

import json
from pathlib import Path

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.triggers import preview

CASES = [json.loads(line) for line in Path(__file__).with_name("cron-cases.jsonl").read_text().splitlines()]
VALID = [case for case in CASES if not case.get("error")]
INVALID = [case for case in CASES if case.get("error")]


def test_all_cases_are_loaded():
    assert len(VALID) + len(INVALID) == 150


@pytest.mark.parametrize("case", VALID, ids=lambda case: case["expr"])
def test_next_instants(case):
    instants = preview(5, case["after"], cron=case["expr"], timezone=case["tz"])
    assert [instant.isoformat() for instant in instants] == case["next"], case["note"]


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case["expr"])
def test_refused(case):
    with pytest.raises(InvalidTask) as refusal:
        preview(cron=case["expr"])
    assert list(refusal.value.message_dict) == ["cron"]
