import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("option", ["isolated", "fresh_process"])
def test_atexit_handlers_have_run_once_when_the_node_has_stopped(hazards, option):
    (node,) = hazards.nodes("")
    runs = [hazards.run("buffer_telemetry"), hazards.run("buffer_telemetry", **{option: True})]

    assert node.stop() == 0

    assert sorted(line.key for line in hazards.written("flushed")) == sorted(run.task_key for run in runs)
