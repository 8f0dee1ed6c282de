import pytest

from tests.processes.hazards import has_ended, setting

pytestmark = pytest.mark.slow


def test_a_worker_past_the_limit_is_replaced_once_its_runs_have_ended(hazards):
    hazards.nodes(setting(PROCESSES=1, PROCESS_MEMORY="150MB"))
    first = hazards.result("describe")["pid"]
    hazards.add("hoarder", "hoard")
    (start,) = hazards.started("hoarder")
    assert start.pid == first
    hazards.add_canary()

    hazards.catches_up(seconds=1.5)
    assert hazards.statuses("hoarder") == ["running"]

    hazards.release("hoarder")
    assert hazards.ended("hoarder").status == "succeeded"
    hazards.until(lambda: has_ended(first))
    hazards.catches_up()
    hazards.assert_each_instant_once()
