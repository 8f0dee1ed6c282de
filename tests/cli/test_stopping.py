import signal
from textwrap import dedent

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def start_holding(site, name, function="hold", **env):
    node = site.start_node("--workers", "3", env=env)
    site.manage("tickwheel", "add", name, f"shop.tasks.{function}", "--arg", name, "--at", "2020-01-01")
    wait_until((site.root / f"{name}.began").exists, 30, explain=node.output)
    node.wait_for("Workers: 3")
    return node


def outcomes(site):
    return site.sql("SELECT status, reason FROM tickwheel_taskrun")


def test_a_signal_drains(site):
    node = start_holding(site, "drained")
    node.send_signal(signal.SIGTERM)
    node.wait_for("Stopping. Runs under way (1) get 1m to end.")
    site.write("drained.go", "")
    assert node.wait() == 0
    assert outcomes(site) == [("succeeded", "")]
    *_, line, last = node.output().splitlines()
    assert ("  drained  succeeded in " in line, last) == (True, "Stopped.")
    assert site.sql("SELECT COUNT(*) FROM tickwheel_node WHERE stopped_at IS NULL") == [(0,)]


def test_a_second_signal_ends_it_now(site):
    node = start_holding(site, "impatient")
    node.send_signal(signal.SIGINT)
    node.wait_for("Stopping.")
    node.send_signal(signal.SIGINT)
    assert node.wait() == 0
    assert outcomes(site) == [("lost", "Its node was told to stop at once.")]
    assert "  impatient  lost" in node.output()
    assert "Traceback" not in node.output()


def test_the_grace_ends_a_run_whose_thread_would_keep_python_alive(site):
    node = start_holding(site, "endless", "hold_in_a_thread", GRACE="200ms")
    assert node.stop() == 0
    ((status, reason),) = outcomes(site)
    assert (status, "shutdown grace" in reason) == ("lost", True)


def test_a_hung_dispatch_loop_does_not_outlast_the_grace(site):
    node = site.start_python(
        """
        import threading
        from django.core.management import execute_from_command_line
        from django_tickwheel.engine.dispatch.dispatcher import Dispatcher
        from django_tickwheel.management.commands import runscheduler

        Dispatcher.step = lambda self: threading.Event().wait()
        runscheduler._SIGN_OFF_SECONDS = 0.1
        execute_from_command_line(["manage.py", "runscheduler"])
        """,
        env={"GRACE": "0s"},
    )
    node.wait_for("Workers:")
    assert node.stop() == 1
    assert "did not stop cleanly" in node.output()


@pytest.mark.parametrize("moment", ["pause()", "checks.register(pause, 'tickwheel')"])
def test_a_node_that_is_stopped_while_it_starts_takes_no_work(site, moment):
    """It must have a handler by then: process 1 of a container gets no signal without one."""
    module = """
        from django.core import checks
        from django_tickwheel import periodic
        from shop.tasks import hold

        def pause(**options):
            hold("starting")
            return []

        @periodic(at="2020-01-01")
        def due(): ...
    """
    for marker in site.root.glob("starting.*"):
        marker.unlink()
    site.write("slow_app/tasks.py", dedent(module) + moment)
    node = site.start_node(env={"MORE_SETTINGS": "INSTALLED_APPS += ['slow_app']"})
    wait_until((site.root / "starting.began").exists, 30, explain=node.output)
    node.send_signal(signal.SIGTERM)
    site.write("starting.go", "")
    assert node.wait() == 0
    assert (outcomes(site), site.sql("SELECT COUNT(*) FROM tickwheel_node")) == ([], [(0,)])
