"""Nothing of one run reaches a later one. With one thread, the later run is sure to follow on the same."""

import pytest

from tests.processes.hazards import setting, wherever_functions_run

pytestmark = [pytest.mark.slow, wherever_functions_run]


def test_a_change_of_directory_is_undone(hazards, processes):
    hazards.nodes(setting(PROCESSES=processes, WORKERS=1))
    for isolated in (False, True):
        hazards.result("change_directory", isolated=isolated)
        assert hazards.result("describe", isolated=isolated)["directory"] == str(hazards.site.root.resolve())


def test_an_attribute_set_on_the_connection_is_gone(hazards, processes):
    hazards.nodes(setting(PROCESSES=processes, WORKERS=1))
    for isolated in (False, True):
        hazards.result("choose_tenant", isolated=isolated)
        assert hazards.result("describe", isolated=isolated)["tenant"] is None


def test_overlapping_redirections_of_stdout_leave_it_working(hazards, processes):
    (node,) = hazards.nodes(setting(PROCESSES=processes))
    for key in ("first", "second"):
        hazards.add(key, "redirect_output")
        hazards.started(key)
    # In this order, the second puts back what it found: the buffer of the first.
    for key in ("first", "second"):
        hazards.release(key)
        hazards.ended(key)

    run = hazards.run("describe")

    assert run.output == f"Describing {run.task_key}\n"
    node.wait_for(f"Describing {run.task_key}")


def test_the_locals_of_a_failed_run_are_freed(hazards, processes):
    hazards.nodes(setting(PROCESSES=processes))
    run = hazards.run("fail_with_large_local")
    assert "The report is wrong." in run.error
    hazards.until(lambda: hazards.written("freed", run.task_key))
