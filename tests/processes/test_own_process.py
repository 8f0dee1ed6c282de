"""What a run gains from a process of its own."""

import pytest

slow = pytest.mark.slow


def test_a_fresh_process_is_new_for_each_run_and_lends_its_main_thread(hazards):
    hazards.nodes("")
    first, second = (hazards.result("start_only_once", fresh_process=True) for _ in range(2))
    assert first["pid"] != second["pid"]
    assert first["on_main_thread"] and second["on_main_thread"]


@slow
@pytest.mark.parametrize("option", ["isolated", "fresh_process"])
def test_the_output_of_a_program_is_kept_with_the_run_that_started_it(hazards, option):
    hazards.nodes("")
    run = hazards.run("run_script", **{option: True})
    assert run.status == "failed"
    assert run.output.splitlines() == ["copying", "no space left"]
    assert hazards.run("note", **{option: True}).output == ""


@slow
def test_a_run_that_times_out_records_where_it_was(hazards):
    hazards.nodes("")
    run = hazards.run("hang_in_helper", timeout=1)
    assert run.status == "timed_out"
    assert "wait_for_the_supplier" in run.error
