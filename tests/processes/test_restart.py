from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

NAIVE = "USE_TZ, TIME_ZONE = False, 'Asia/Shanghai'"
EDIT = """
from django_tickwheel.models import PeriodicTask

task = PeriodicTask.objects.get(key="canary")
task.args = ["edited"]
task.save()
print(PeriodicTask.objects.get(key="daily").next_run_at)
"""


def test_without_time_zone_support_an_edit_and_a_restart_lose_and_repeat_nothing(project):
    (node,) = project.nodes(NAIVE)
    project.add_canary()
    due = (datetime.now(ZoneInfo("Asia/Shanghai")) + timedelta(seconds=2)).replace(microsecond=0)
    daily = f"{due.second} {due.minute} {due.hour} * * *"
    project.add("daily", "note", cron=daily, timezone="Asia/Shanghai")
    project.started("daily")

    shown = project.site.python(EDIT, env={"MORE_SETTINGS": NAIVE})
    assert shown == str(due.replace(tzinfo=None) + timedelta(days=1))
    assert node.stop() == 0
    project.nodes(NAIVE)
    project.catches_up()

    project.assert_each_instant_once()
    assert project.starts("canary")[-1].label == "edited"
    assert [start.instant for start in project.starts("daily")] == [due.timestamp() * 1e6]


@pytest.mark.slow
def test_waiting_runs_outlive_their_node(project):
    (node,) = project.nodes("")
    project.add_canary("queue", "wait")
    project.until(lambda: project.statuses("queue").count("queued") >= 3)
    node.kill()
    project.release("queue")
    project.nodes("")
    project.catches_up("queue")

    project.assert_each_instant_once("queue", besides=["lost"])
    assert [index for index, status in enumerate(project.statuses("queue")) if status == "lost"] == [0]
    instants = [start.instant for start in project.starts("queue")]
    assert instants == sorted(instants)
