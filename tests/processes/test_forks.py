"""A process that a function forks behaves as it would if the function were called directly."""

import pytest

from tests.processes.hazards import setting, wherever_functions_run

pytestmark = [pytest.mark.slow, wherever_functions_run]


def test_a_fork_that_exits_or_returns_starts_nothing(hazards, processes):
    hazards.nodes(setting(PROCESSES=processes))
    for how in ("exit", "return"):
        # These are due with it, so they are waiting in the same process when it forks.
        others = [f"beside-{how}-{number}" for number in range(10)]
        specs = [{"key": how, "function": "shop.tasks.fork_and_leave", "args": [how]}]
        specs += [{"key": key, "function": "shop.tasks.note"} for key in others]
        hazards.call(f"scheduler.add_many([dict(s, at=at) for at in [timezone.now()] for s in {specs}])")

        runs = {key: hazards.ended(key) for key in [how, *others]}
        assert {key: len(hazards.starts(key)) for key in runs} == dict.fromkeys(runs, 1)
        assert {run.status for run in runs.values()} == {"succeeded"}
        assert runs[how].result == "the fork ended"


def test_a_fork_can_be_terminated_and_the_node_does_not_take_the_signal_for_its_own(hazards, processes):
    (node,) = hazards.nodes(setting(PROCESSES=processes))
    for how in ("process", "pool"):
        assert hazards.result("terminate_fork", args=[how]) == "terminated"
    assert hazards.result("terminate_fork", args=["process"], isolated=True) == "terminated"
    assert "Stopping" not in node.output()


def test_forks_do_not_share_the_connection_that_an_earlier_run_left(private_hazards, processes):
    project = private_hazards
    project.nodes(setting(PROCESSES=processes, WORKERS=1))
    earlier = project.result("session_id")

    sessions = project.result("ask_in_forks")

    assert all(isinstance(session, int) for session in sessions), sessions
    assert len({earlier, *sessions}) == 4
    assert project.run("session_id").status == "succeeded"
