import pytest

from tests.processes.project import SABOTAGED

pytestmark = pytest.mark.slow

IMPATIENT = f"{SABOTAGED}; TICKWHEEL.update(OVERDUE_AFTER=1, LOST_AFTER=1)"
HEALTH = "__import__('django_tickwheel.monitoring.health', fromlist=['_']).check_health().problems"


def test_a_hung_dispatch_loop_raises_an_alert_and_fails_the_health_check(project):
    project.nodes(IMPATIENT)
    project.add_canary("starved")
    project.started("starved")
    project.touch("hang")
    project.until(lambda: project.written("overdue", "starved"))
    project.until(lambda: any("stood still" in problem for problem in project.call(HEALTH)))
    assert len(project.written("overdue", "starved")) == 1

    (project.site.root / "hang").unlink()
    project.until(lambda: project.written("recovered", "starved"))
    project.catches_up("starved")
    project.assert_each_instant_once("starved")


def test_a_stalled_signal_receiver_holds_up_no_run(project):
    project.nodes(f"{SABOTAGED}; TICKWHEEL.update(WORKERS=1)")
    project.add_canary("stalls-receiver")
    project.add_canary()
    project.until(lambda: project.written("stalled"))
    for key in ("stalls-receiver", "canary"):
        project.catches_up(key, 0.3)
        project.assert_each_instant_once(key)
