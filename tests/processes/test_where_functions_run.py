import psutil
import pytest

from tests.processes.hazards import setting

slow = pytest.mark.slow


def test_no_function_runs_in_the_nodes_own_process(hazards):
    (node,) = hazards.nodes("")
    for function in ("note", "note_in_loop"):
        hazards.result(function)
    assert [start.pid == node.pid for start in hazards.written("starts")] == [False, False]


@slow
@pytest.mark.parametrize("option", ["--processes=0", "--storage=memory"])
def test_these_options_keep_functions_in_the_nodes_process(hazards, option):
    hazards.nodes()
    node = hazards.site.start_node(option, env={"MORE_SETTINGS": "ALSO_IMPORT = 'declared'"})
    try:
        assert hazards.started("shop.declared.tick")[0].pid == node.pid
    finally:
        node.stop()


@slow
def test_workers_start_on_demand_up_to_the_setting(hazards):
    (node,) = hazards.nodes(setting(PROCESSES=2))
    assert not any(child.children() for child in psutil.Process(node.pid).children())

    for number in range(5):
        hazards.add(f"busy-{number}", "spin")
        hazards.started(f"busy-{number}")

    workers = {start.pid for start in hazards.written("starts")}
    assert len(workers - {node.pid}) == 2


@slow
def test_every_worker_has_what_manage_py_set_up(hazards):
    hazards.nodes()
    original = (hazards.site.root / "manage.py").read_text()
    hazards.site.write("own_manage.py", f"import sys\nsys.set_up_by = 'own_manage'\n{original}")
    node = hazards.site.start("own_manage.py", "runscheduler")
    try:
        for options in ({}, {"isolated": True}, {"fresh_process": True}):
            assert hazards.result("describe", **options)["set_up_by"] == "own_manage", options
    finally:
        node.stop()
