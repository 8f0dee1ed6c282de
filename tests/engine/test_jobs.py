"""Jobs: runs with no task."""

from datetime import date

import pytest
from django.db import connection, transaction
from django.db.models import F, QuerySet
from django.test.utils import CaptureQueriesContext

from django_tickwheel import InvalidTask, register
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from tests.shop.tasks import follow_script, send_report, unregistered, work
from tests.support.rig import after, micros


def test_a_job_runs_once_with_its_arguments_converted(rig):
    rig.start_node()
    job = rig.scheduler.enqueue(send_report, [7], {"day": date(2027, 3, 1)})
    assert (job.status, job.function, job.queue) == ("queued", "tests.shop.tasks.send_report", "default")
    rig.advance("5s")
    (run,) = rig.runs()
    assert (run.id, run.status, run.task_id, run.origin) == (job.id, "succeeded", None, "job")
    assert "datetime.date(2027, 3, 1)" in run.outcome.result


def test_it_starts_at_its_time(rig):
    rig.start_node()
    rig.scheduler.enqueue(work, delay="90s")
    rig.scheduler.enqueue(work, at=after("1h"))
    rig.scheduler.enqueue(work, at=rig.now.replace(hour=1))
    began = rig.clock.now()
    rig.advance("2h")
    assert [run.started_at - began for run in rig.runs()] == [0, micros("90s"), micros("1h")]
    assert rig.history()[0] == ("succeeded", after(0).replace(hour=1))


def test_a_job_that_commits_long_after_its_time_still_starts(db_rig):
    db_rig.start_node()
    db_rig.advance("1s")
    late, _ = db_rig.scheduler.enqueue_many([{"function": work}] * 2)
    QuerySet(TaskRun).filter(pk=late.id).update(claimable_at=F("claimable_at") - micros("1h"))
    db_rig.advance("1s")
    assert [run.status for run in db_rig.runs()] == ["succeeded"] * 2


def test_it_is_one_insert_in_the_callers_transaction(db_rig):
    db_rig.scheduler.enqueue(work)
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        with CaptureQueriesContext(connection) as queries:
            db_rig.scheduler.enqueue(work)
        assert [query["sql"].split()[0] for query in queries] == ["INSERT"]
        1 / 0  # noqa: B018
    assert (TaskRun.objects.count(), PeriodicTask.objects.count(), AuditEntry.objects.count()) == (1, 0, 0)


def test_a_batch_keeps_its_order_and_ids(db_rig):
    specs = ({"function": send_report, "args": [team], "retries": team % 2} for team in range(2500))
    jobs = db_rig.scheduler.enqueue_many(specs)
    stored = {run.pk: (run.args, run.options, run.node) for run in TaskRun.objects.all()}
    assert [stored[job.id] for job in jobs] == [
        ([n], {"retries": 1} if n % 2 else {}, "") for n in range(2500)
    ]
    assert db_rig.scheduler.enqueue_many([]) == []


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({"function": unregistered}, "function", "not a registered function"),
        ({"queue": "nowhere"}, "queue", "no queue named 'nowhere'"),
        ({"priority": 101}, "priority", "from -100 to 100"),
        ({"kwargs": {"seconds": "many"}}, "kwargs", "seconds"),
        ({"at": "2027-03-02", "delay": "1h"}, "at", "not both"),
        ({"delay": "soon"}, "delay", ""),
        ({"interval": "1h"}, "interval", "scheduler.add()"),
        ({"countdown": 5}, "countdown", "Did you mean delay?"),
        ({"team": 5}, "team", "go in args or kwargs"),
        ({"routing": {"queue": "x"}}, "routing", "only to Celery"),
    ],
)
def test_one_bad_item_stores_nothing(rig, spec, field, words):
    with pytest.raises(InvalidTask) as refusal:
        rig.scheduler.enqueue_many([{"function": work}, {"function": work, **spec}])
    (message,) = refusal.value.message_dict[field]
    assert message.startswith("Item 1:")
    assert words in message
    assert rig.scheduler.stats().queued == 0


@pytest.mark.parametrize(
    "specs", [[{"function": work}] * 100_001, [{"function": follow_script, "args": ["x" * 250_000]}] * 500]
)
def test_an_oversized_batch_is_refused(rig, specs):
    with pytest.raises(InvalidTask, match="limited to 100,000 jobs and 100 MB"):
        rig.scheduler.enqueue_many(specs)
    assert rig.scheduler.stats().queued == 0


def test_a_functions_defaults_apply_to_its_tasks_and_jobs(rig):
    scheduler = rig.scheduler
    assert (
        scheduler.enqueue(follow_script).priority,
        scheduler.enqueue(follow_script, priority=0).priority,
    ) == (5, 0)
    options = scheduler.add("task", follow_script, interval="1h", retries=0).options
    assert (options["priority"], options["retries"]) == (5, 0)
    with pytest.raises(TypeError, match="takes no 'interval'"):
        register(interval="1h")


def test_none_leaves_them_in_force(rig):
    assert rig.scheduler.enqueue(follow_script, priority=None).priority == 5
    assert rig.scheduler.add("task", follow_script, interval="1h", retries=None).options["retries"] == 2


def test_a_generator_may_reuse_its_objects(db_rig):
    def specs(spec):
        for team in range(3):
            spec["args"][:] = [team]
            yield spec

    db_rig.scheduler.enqueue_many(specs({"function": send_report, "args": []}))
    assert [run.args for run in TaskRun.objects.order_by("pk")] == [[0], [1], [2]]


def test_the_id_of_a_pruned_attempt_still_cancels(db_rig):
    db_rig.start_node()
    job = db_rig.scheduler.enqueue(follow_script, ["later 90d"])
    db_rig.advance("1s")
    TaskRun.objects.filter(pk=job.id).delete()
    assert db_rig.scheduler.cancel(job.id).status == "cancelled"


def test_they_apply_to_what_a_model_was_not_given(db_rig):
    given = {"function": "tests.shop.tasks.follow_script", "trigger": "interval", "trigger_config": "1h"}
    task = PeriodicTask.objects.create(key="task", priority=0, **given)
    assert (task.priority, task.retries) == (0, 2)
    task.retries = 0
    task.save()
    assert db_rig.scheduler.get("task").options["retries"] == 0


def test_retries_and_a_critical_failure(rig, events):
    rig.start_node()
    job = rig.scheduler.enqueue(work, kwargs={"fail": True}, retries=2, retry_delay="1s", critical=True)
    rig.advance("10s")
    assert [(run.attempt, run.first_attempt_id) for run in rig.runs()] == [
        (1, None),
        (2, job.id),
        (3, job.id),
    ]
    told = [(name, details.get("will_retry")) for name, details in events if name != "run_started"]
    assert told == [
        ("run_failed", True),
        ("run_failed", True),
        ("run_failed", False),
        ("task_critical", None),
    ]


def test_cancelling_and_running_again(rig, calls):
    rig.start_node()
    waiting = rig.scheduler.enqueue(work, delay="1m")
    running = rig.scheduler.enqueue(work, kwargs={"seconds": 5}, retries=3)
    rig.advance("1s")
    assert rig.scheduler.cancel(waiting.id).status == "cancelled"
    rig.scheduler.cancel(running.id)
    rig.advance("2m")
    assert rig.history() == [("cancelled", after(0))]
    again = rig.scheduler.run_again(running.id)
    rig.advance("6s")
    assert (rig.runs()[-1].id, rig.runs()[-1].duration, len(calls)) == (again.id, micros(5), 2)


@pytest.mark.parametrize("step", ["later 1m", "fail"])
def test_its_first_id_cancels_a_later_attempt(rig, step):
    rig.start_node()
    job = rig.scheduler.enqueue(follow_script, ["later", step, "done"])
    rig.advance("1s")
    cancelled = rig.scheduler.cancel(job.id)
    rig.advance("2m")
    assert (cancelled.status, cancelled.attempt, len(rig.runs())) == ("cancelled", 3, 2)


@pytest.mark.parametrize(("retries", "statuses"), [(0, ["lost"]), (1, ["lost", "succeeded"])])
def test_a_dead_nodes_job_is_lost(db_rig, retries, statuses):
    first = db_rig.start_node()
    db_rig.scheduler.enqueue(work, kwargs={"seconds": 2}, retries=retries)
    db_rig.advance("1s")
    db_rig.kill(first)
    db_rig.start_node()
    db_rig.advance("50s")
    assert [status for status, _ in db_rig.history()] == statuses


def test_a_node_that_was_taken_for_dead_beats_before_it_claims(db_rig):
    thawed, other = db_rig.start_node(), db_rig.start_node()
    db_rig.kill(thawed)
    db_rig.advance("35s")
    db_rig.kill(other)
    assert thawed.name not in db_rig.storage.nodes.heartbeats()
    db_rig.scheduler.enqueue(work, kwargs={"seconds": 5})
    thawed.engine.dispatcher.step()
    assert [run.node for run in db_rig.storage.runs.running()] == [thawed.name]
    assert thawed.name in db_rig.storage.nodes.heartbeats()


def test_a_damaged_job_fails_alone(db_rig):
    damaged, _ = db_rig.scheduler.enqueue_many([{"function": work}] * 2)
    TaskRun.objects.filter(pk=damaged.id).update(options={"retries": "many"})
    db_rig.start_node()
    db_rig.advance("1s")
    assert list(TaskRun.objects.order_by("pk").values_list("status", flat=True)) == ["failed", "succeeded"]
    assert "damaged" in TaskRun.objects.get(pk=damaged.id).reason


def test_a_job_whose_function_is_gone_is_kept_and_reported_once(db_rig, events):
    db_rig.scheduler.enqueue(work)
    TaskRun.objects.update(function="shop.gone")
    db_rig.start_node(), db_rig.start_node()
    db_rig.advance("80s")
    (overdue,) = [details for name, details in events if name == "task_overdue"]
    assert (overdue["key"], TaskRun.objects.get().status) == ("shop.gone", "queued")
    assert "has the function 'shop.gone' registered" in overdue["reason"]
