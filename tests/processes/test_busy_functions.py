"""Functions that keep the interpreter busy do not starve the scheduler."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("function", "count"), [("spin", 8), ("parse_json", 1)])
def test_a_one_second_task_starts_at_every_instant(hazards, function, count):
    hazards.nodes("")
    keys = [f"busy-{number}" for number in range(count)]
    hazards.add_many("busy", count, function)
    for key in keys:
        hazards.started(key)

    hazards.assert_every_second_starts()

    for key in keys:
        hazards.release(key)
    assert {hazards.ended(key).status for key in keys} == {"succeeded"}
