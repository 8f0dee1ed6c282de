"""Jobs in reports, retention and fixtures."""

import pytest
from django.core.management import call_command

from django_tickwheel.conf import get_config
from django_tickwheel.models import TaskRun
from tests.shop.tasks import follow_script, work

WORK, SCRIPT = "tests.shop.tasks.work", "tests.shop.tasks.follow_script"
runs = TaskRun.objects.db_manager("default")


@pytest.fixture(autouse=True)
def queues(settings, db_rig):
    settings.TICKWHEEL = {"QUEUES": ["mail"]}
    db_rig.configure(queues=get_config().queues)


def test_jobs_are_told_from_the_runs_of_a_removed_task_with_the_same_key(db_rig):
    db_rig.start_node()
    db_rig.scheduler.add(WORK, work, interval="1s")
    job = db_rig.scheduler.enqueue(work, queue="mail")
    db_rig.advance("2s")
    db_rig.scheduler.remove(WORK)
    assert [run.pk for run in runs.jobs()] == [job.id]
    assert (runs.per_task()[WORK].runs, runs.by_function()[WORK].runs) == (2, 3)
    assert {queue: summary.runs for queue, summary in runs.by_queue().items()} == {"default": 2, "mail": 1}


def test_attempts_are_found_from_any_of_them_and_a_deferral_is_no_outcome(db_rig):
    db_rig.start_node()
    job, _ = (db_rig.scheduler.enqueue(follow_script, ["later", "fail", "later", "done"]) for _ in range(2))
    db_rig.advance("15s")
    attempts = list(runs.attempts_of(job))
    assert [run.status for run in attempts] == ["deferred", "failed", "deferred", "succeeded"]
    assert list(runs.attempts_of(attempts[2])) == list(runs.attempts_of(attempts[3].pk)) == attempts
    summary = runs.attempts_of(job).summary()
    assert (summary.succeeded, summary.failed, summary.deferred, summary.success_rate) == (1, 1, 2, 0.5)
    assert (runs.success_rate(), runs.failures().count()) == (0.5, 2)
    runs.filter(pk=job.id).delete()
    assert list(runs.attempts_of(job)) == list(runs.attempts_of(attempts[1])) == attempts[1:]
    assert not runs.attempts_of(10**12)


def test_ended_jobs_are_pruned_and_a_waiting_attempt_keeps_what_it_needs(db_rig):
    node = db_rig.start_node()
    db_rig.scheduler.enqueue(work)
    db_rig.scheduler.enqueue(follow_script, ["give up"])
    db_rig.scheduler.enqueue(follow_script, ["later 1h", "done"])
    db_rig.advance("1s")
    db_rig.stop(node)
    db_rig.advance("31 days")
    assert sum(count for kind, count in db_rig.storage.prune() if kind == "runs") == 3
    db_rig.start_node()
    db_rig.advance("1s")
    assert list(runs.values_list("status", "result")) == [("succeeded", "later 1h")]


@pytest.mark.parametrize("format", ["json", "xml"])
def test_waiting_jobs_survive_a_dump_and_loading_it_again_repeats_none(db_rig, tmp_path, format):
    db_rig.clock.advance(123_456)
    node = db_rig.start_node()
    job = db_rig.scheduler.enqueue(follow_script, ["later 1h", "fail", "done"], queue="mail", retries=1)
    db_rig.advance("1s")
    db_rig.stop(node)
    db_rig.scheduler.enqueue(work, kwargs={"fail": True}, priority=-3)
    stored = runs.order_by("pk").values(
        "queue", "priority", "args", "kwargs", "options", "checkpoint", "meta"
    )
    before, dump = list(stored.all()), tmp_path / f"dump.{format}"
    call_command("dumpdata", "tickwheel", format=format, output=dump, verbosity=0)
    runs.all().delete()
    call_command("loaddata", dump, verbosity=0)
    assert list(stored.all()) == before
    db_rig.start_node()
    db_rig.advance("59m")
    assert runs.attempts_of(job).last().status == "queued"
    db_rig.advance("2m")
    assert [run.status for run in runs.attempts_of(job)] == ["deferred", "failed", "succeeded"]
    call_command("loaddata", dump, verbosity=0)
    assert not runs.unfinished()
