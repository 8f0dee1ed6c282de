"""What the first release stored is whole, and runs once, under the current code."""

import io
import json
import shutil
import subprocess
import tarfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.site import Site, scratch_database
from tests.support.tools import require_program, unavailable
from tests.support.waiting import wait_until

RELEASE = "cab4eec"
REPOSITORY = Path(__file__).parent.parent

TASKS = """
import json, os, time

from django_tickwheel import current_run, periodic, register


@register
def work(*args, **kwargs):
    run = current_run()
    start = {"id": run.id, "key": run.key, "instant": run.scheduled_for.timestamp(), "attempt": run.attempt}
    with open("starts", "a") as file:
        file.write(json.dumps(start | {"args": args, "kwargs": kwargs}) + "\\n")
    print("Working")
    run.progress(1, 2)
    return {"answer": 42}


@register
def fail_at_first(gate=None):
    work()
    if current_run().attempt == 1:
        while gate and not os.path.exists(gate):
            time.sleep(0.02)
        raise ValueError("Not this time.")


@periodic(key="declared", cron="0 3 * * *", start_time="2090-01-01")
def declared():
    work()


if os.environ.get("BEFORE_THE_DEPLOY"):

    @register
    def deleted(): ...
"""

ADD_ORPHAN = """
from django.core.management import call_command
from django_tickwheel import scheduler

call_command("migrate", skip_checks=True)
scheduler.add("orphan", "shop.tasks.deleted", at="2020-01-01")
"""

FILL = """
import time
from datetime import timedelta
from pathlib import Path

from django.core.management import call_command
from django.utils import timezone

from django_tickwheel import acting_as, scheduler
from django_tickwheel.models import Node, TaskRun
from shop.tasks import fail_at_first, work


def until(predicate):
    while not predicate():
        time.sleep(0.02)


def has_run(key, status):
    return TaskRun.objects.filter(task_key=key, status=status).exists()


now = timezone.now()
far = {"start_time": "2090-01-01"}
daily = {"interval": "1d", "start_time": now - timedelta(days=9, hours=12)}

with acting_as("the-installer"):
    scheduler.set_max_concurrency(5, "block")
    scheduler.set_calendar("closed", dates=["2090-01-02"], windows=["12-24..12-26"])
    scheduler.add("date", work, at="2090-06-01 09:00", name="Größe", critical=True, alert_after=2)
    scheduler.add("interval", work, interval="90m", jitter="5m", end_time="2091-01-01", timeout="1h", **far)
    scheduler.add("repeat", work, repeat_after="10m", misfire="skip", misfire_grace="2m", **far)
    scheduler.add("cron", work, cron="0 9 * * *", timezone="Europe/Berlin", exclude=["closed"], **far)
    scheduler.add("rrule", work, rrule="FREQ=MONTHLY;BYDAY=-1FR", max_instances=3, overlap="replace", **far)
    scheduler.add("backlog", work, args=[7, "é"], kwargs={"deep": {"list": [1, None]}}, **daily)
    scheduler.add("paused", work, **daily)
    scheduler.add("ticking", work, interval="500ms", misfire="all", overlap="queue")
    scheduler.add("done", work, at=now)
    scheduler.add("removed", work, at=now)
    scheduler.add("failed", fail_at_first, at=now)
    scheduler.add("retry-later", fail_at_first, at=now, retries=1, retry_delay="1h")
    scheduler.add("retry", fail_at_first, args=["stopping"], at=now, retries=1, retry_delay="1s")

scheduler.start()
awaited = {"done": "succeeded", "removed": "succeeded", "failed": "failed", "retry-later": "queued"}
for key, status in awaited.items():
    until(lambda: has_run(key, status))
until(lambda: has_run("ticking", "succeeded") and has_run("retry", "running"))
until(lambda: scheduler.get("orphan").problem)
# The first attempt fails while the node drains, so that its retry is left waiting.
scheduler.stop()
Path("stopping").touch()
scheduler.stop(wait=True)
until(lambda: has_run("retry", "queued") and not Node.objects.filter(stopped_at=None).exists())

scheduler.remove("removed")
scheduler.cancel(scheduler.run_now("cron").id)
scheduler.run_now("backlog")
for key in ("backlog", "paused"):
    scheduler.backfill(key, now - timedelta(days=3), now)
scheduler.run_now("backlog")
scheduler.pause("paused", note="Waiting for the auditors")
scheduler.run_now("paused")
call_command("dumpdata", "tickwheel", output="dump.json")
"""

# These are the documented fields. Any other may change between releases.
READ = '''
import json

from django_tickwheel import models, scheduler

FIELDS = {
    "PeriodicTask": """id key name function args kwargs trigger trigger_config start_time end_time timezone
        jitter exclude max_instances overlap misfire misfire_grace retries retry_delay timeout isolated
        critical alert_after routing state next_run_at consecutive_failures paused_at pause_note created_at
        declared_in problem""",
    "TaskRun": """id task task_key status origin scheduled_for ready_at started_at finished_at attempt
        instants node reason error output result progress remote_id""",
    "Node": "name host pid workers running started_at heartbeat_at dispatched_at stopped_at",
    "AuditEntry": "id created_at task_key action source actor changes note",
    "Calendar": "name holidays dates windows",
}
STATS = "total pending paused finished running instances queued skipped max_concurrency concurrency_policy"

stored = {
    name: list(getattr(models, name).objects.order_by("pk").values(*fields.split()))
    for name, fields in FIELDS.items()
}
stats = scheduler.stats()
stored["stats"] = {name: getattr(stats, name) for name in STATS.split()}
stored["queued"] = {key: task.queued for key, task in scheduler.state().items()}
stored["upcoming"] = {key: scheduler.upcoming(key) for key in ("date", "interval", "cron", "rrule")}
stored["code"] = models.__file__
print(json.dumps(stored, default=str))
'''

MIGRATE = """
from django.core.management import call_command

call_command("migrate", verbosity=0, skip_checks=True)
"""


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    command = [require_program("git"), "archive", RELEASE, "django_tickwheel"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        unavailable(f"the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def old_site(released_code):
    """A site that the released code has filled, and what that code reads from it."""
    env = {"PYTHONPATH": str(released_code)}
    with scratch_database() as url, Site(TASKS, database_url=url, migrate=False) as site:
        site.python(ADD_ORPHAN, env=env | {"BEFORE_THE_DEPLOY": "1"})
        stored = json.loads(site.python(FILL + READ, env=env).splitlines()[-1])
        assert Path(stored.pop("code")).is_relative_to(released_code)
        waiting = Counter(run["task_key"] for run in stored["TaskRun"] if run["status"] == "queued")
        del waiting["ticking"]
        assert waiting == {"backlog": 5, "paused": 4, "retry": 1, "retry-later": 1}
        yield site, stored


def read(site, first=""):
    stored = json.loads(site.python(first + READ))
    assert Path(stored.pop("code")).is_relative_to(REPOSITORY)
    return stored


def starts(site, key):
    return [start for start in map(json.loads, site.lines("starts")) if start["key"] == key]


def assert_waiting_work_runs_once(site, stored):
    def queued(key, origins=("schedule", "manual")):
        runs = [run for run in stored["TaskRun"] if (run["task_key"], run["status"]) == (key, "queued")]
        return [run["id"] for run in runs if run["origin"] in origins]

    def started():
        ids = {}
        for start in map(json.loads, site.lines("starts")[earlier:]):
            if start["key"] != "ticking":
                ids.setdefault(start["key"], []).append(start["id"])
        return ids

    def settles_at(expected):
        def count(ids):
            return sum(map(len, ids.values()))

        wait_until(lambda: count(started()) >= count(expected), 30, explain=node.output)
        # Waiting for a later tick gives the node time to start whatever it should not.
        later = time.time() + 0.2
        wait_until(
            lambda: any(s["instant"] > later for s in starts(site, "ticking")), 30, explain=node.output
        )
        assert started() == expected

    earlier = len(site.lines("starts"))
    node = site.start_node()
    # A pause does not hold the run of `run_now`.
    expected = {
        "backlog": queued("backlog") + queued("backlog", ["backfill"]),  # A backfill yields.
        "retry": queued("retry"),
        "paused": queued("paused", ["manual"]),
    }
    settles_at(expected)

    site.manage("tickwheel", "resume", "paused")
    expected["paused"] += queued("paused", ["backfill"])
    settles_at(expected)
    assert node.stop() == 0

    assert starts(site, "retry")[-1]["attempt"] == 2
    for start in starts(site, "backlog"):
        assert (start["args"], start["kwargs"]) == ([7, "é"], {"deep": {"list": [1, None]}})
    after = read(site)
    succeeded = {run_id for ids in expected.values() for run_id in ids}
    assert {run["id"]: run["status"] for run in after["TaskRun"] if run["task_key"] != "ticking"} == {
        run["id"]: "succeeded" if run["id"] in succeeded else run["status"]
        for run in stored["TaskRun"]
        if run["task_key"] != "ticking"
    }
    tasks = {task["key"]: task for task in after["PeriodicTask"]}
    assert "shop.tasks.deleted" in tasks["orphan"]["problem"]
    assert tasks["retry"]["state"] == "finished"


def test_a_dump_loads_into_an_empty_database_and_its_waiting_work_runs_once(old_site):
    old, stored = old_site
    with scratch_database() as url, Site(TASKS, database_url=url, migrate=False) as site:
        shutil.copy(old.root / "dump.json", site.root)
        loaded = read(site, MIGRATE + "call_command('loaddata', 'dump.json', verbosity=0)\n")

        assert loaded["Calendar"] == stored["Calendar"]
        assert loaded["upcoming"] == stored["upcoming"]
        assert [(task["key"], task["state"], task["pause_note"]) for task in loaded["PeriodicTask"]] == [
            (task["key"], task["state"], task["pause_note"]) for task in stored["PeriodicTask"]
        ]
        assert_waiting_work_runs_once(site, stored)


def test_migrating_changes_nothing_documented_and_waiting_work_runs_once(old_site):
    site, stored = old_site

    assert read(site, MIGRATE) == stored

    assert_waiting_work_runs_once(site, stored)
    instants = [start["instant"] for start in starts(site, "ticking")]
    assert {round(later - earlier, 3) for earlier, later in pairwise(instants)} == {0.5}


MOVE_ONE_OFFS = """
from datetime import datetime

from django_tickwheel import scheduler
from django_tickwheel.models import PeriodicTask
from shop.tasks import work

bounds = {"start_time": "2090-05-01 00:00Z", "end_time": "2090-07-01 00:00Z"}
for key, day in {"sooner": "05-15", "later": "06-15", "before-start": "04-01", "after-end": "08-01"}.items():
    scheduler.add(key, work, at="2090-06-01 00:00Z", **bounds)
    PeriodicTask.objects.filter(key=key).update(next_run_at=datetime.fromisoformat(f"2090-{day}T00:00Z"))
"""

EDIT_AND_RUN = """
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.testing import Simulation

with Simulation("2090-03-01") as simulation:
    PeriodicTask.objects.filter(trigger="date").exclude(key="sooner").update(jitter="1s")
    simulation.advance("200d")
    runs = TaskRun.objects.filter(task__trigger="date")
    print(*(f"{run.task_key}@{run.scheduled_for:%m-%d}" for run in runs))
"""


def test_a_one_off_that_was_moved_runs_only_at_its_new_time(released_code):
    with scratch_database() as url, Site(TASKS, database_url=url, migrate=False) as site:
        site.python(MIGRATE + MOVE_ONE_OFFS, env={"PYTHONPATH": str(released_code)})
        runs = site.python(MIGRATE + EDIT_AND_RUN).splitlines()[-1].split()
    assert sorted(runs) == ["after-end@08-01", "before-start@04-01", "later@06-15", "sooner@05-15"]
