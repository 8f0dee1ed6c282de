import psutil
import pytest


@pytest.mark.parametrize("function", ["wait", "wait_in_loop", "stubborn"])
def test_another_process_cancels_a_run(project, function):
    project.nodes("", "")
    project.add("job", function, isolated=function == "stubborn", retries=1, retry_delay=0)
    (start,) = project.started("job")
    project.call(f"scheduler.cancel({project.runs('job')[0].id})")
    project.ended("job")
    assert project.statuses("job") == ["cancelled"]
    project.until(lambda: psutil.pid_exists(start.pid) == (function != "stubborn"))


def test_a_timeout_kills_a_function_that_swallows_exceptions_and_the_next_instant_runs(project):
    project.nodes("", "")
    project.add("job", "stubborn", interval=0.2, timeout=0.4)
    first, second, *_ = project.started("job", 2)
    (run,) = [run for run in project.runs("job") if run.scheduled_for == first.instant]
    assert run.status == "timed_out"
    assert run.finished_at - run.started_at >= 400_000
    assert second.instant > first.instant
    project.until(lambda: not psutil.pid_exists(first.pid))
