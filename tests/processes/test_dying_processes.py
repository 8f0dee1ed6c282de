"""What happens to the rest when one of a node's processes dies."""

import psutil
import pytest

from tests.processes.hazards import has_ended, kill_all, setting

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "reason"), [("exit", "exited with status 3"), pytest.param("alarm", "signal 14", marks=slow)]
)
def test_a_function_that_ends_its_process_fails_with_the_reason(hazards, how, reason):
    (node,) = hazards.nodes("")

    run = hazards.run("crash", args=[how])

    assert run.status == "failed"
    assert reason in run.reason
    assert hazards.run("note").status == "succeeded"
    assert node.running


@slow
def test_a_segfault_leaves_its_stack_and_fails_only_the_runs_of_that_worker(hazards):
    hazards.nodes(setting(PROCESSES=1))
    hazards.add("apart", "wait", isolated=True)
    hazards.started("apart")
    hazards.add("beside", "wait", retries=1, retry_delay=0)
    (beside,) = hazards.started("beside")

    run = hazards.run("crash", args=["segfault"])

    assert run.status == "failed"
    assert "signal 11" in run.reason
    assert "read_address_zero" in run.error
    assert hazards.starts(run.task_key)[0].pid == beside.pid
    assert "signal 11" in hazards.ended("beside").reason
    for key in ("apart", "beside"):
        hazards.release(key)
    hazards.until(lambda: hazards.statuses("beside") == ["failed", "succeeded"])
    assert hazards.ended("apart").status == "succeeded"


@slow
def test_the_node_carries_on_when_its_template_is_killed(hazards):
    (node,) = hazards.nodes(setting(PROCESSES=1))
    worker = psutil.Process(hazards.result("describe")["pid"])
    assert worker.pid != node.pid
    (template,) = [process for process in worker.parents() if process.ppid() == node.pid]

    template.kill()
    hazards.until(lambda: has_ended(template.pid))

    assert hazards.run("note", fresh_process=True).status == "succeeded"
    assert hazards.run("note").status == "succeeded"
    assert node.stop() == 0


@slow
def test_killing_the_node_ends_every_process_beneath_it(hazards):
    (node,) = hazards.nodes("")
    for key, isolated in [("plain", False), ("isolated", True)]:
        hazards.add(key, "wait_beside_program", isolated=isolated)
        hazards.started(key)
    beneath = psutil.Process(node.pid).children(recursive=True)
    assert [process.name() for process in beneath].count("sleep") == 2

    try:
        node.kill()
        hazards.until(lambda: all(has_ended(process.pid) for process in beneath))
    finally:
        kill_all(beneath)
