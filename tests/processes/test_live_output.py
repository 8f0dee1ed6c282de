import pytest


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_output_and_progress_reach_the_row_while_it_runs(project, isolated):
    project.nodes("", "")
    key = f"report-{isolated}"
    project.add(key, "report", isolated=isolated)
    (run,) = project.until(lambda: [run for run in project.runs(key) if run.output and run.progress])
    assert (run.status, run.output, run.progress) == ("running", "Three of ten\n", [3, 10])
    project.release(key)
    assert project.ended(key).output == "Three of ten\nAll ten\n"
