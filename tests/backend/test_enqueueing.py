from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_tickwheel import InvalidTask, scheduler
from django_tickwheel.backend import Backend, result_id
from django_tickwheel.conf import get_config
from django_tickwheel.models import TaskRun
from tests.backend.conftest import BACKEND


def test_tasks_run_by_priority_and_not_before_their_time(jobs, simulate):
    with simulate() as simulation:
        now = timezone.now()
        later = jobs.echo.using(run_after=now + timedelta(hours=1), priority=100).enqueue(3)
        jobs.echo.using(priority=-5).enqueue(2)
        jobs.mail.enqueue("zoë@example.com")
        runs = simulation.advance("59m")
        assert jobs.calls == ["zoë@example.com", 2]
        assert [(run.queue, run.priority) for run in runs] == [("mail", 7), ("default", -5)]
        simulation.advance("1m")
        stored = jobs.echo.get_result(later.id)
        assert (stored.enqueued_at, stored.started_at) == (now, now + timedelta(hours=1))
        assert stored.task == later.task


def test_async_tasks_and_async_callers(jobs, simulate):
    with simulate() as simulation:
        result = async_to_sync(jobs.double.aenqueue)(21)
        simulation.advance()
        async_to_sync(result.arefresh)()
        assert result.return_value == 42


def test_arguments_arrive_as_json_whatever_the_annotation(jobs, simulate):
    with simulate() as simulation:
        jobs.echo.enqueue("007")
        result = jobs.echo.enqueue(value={1: (2, b"x")})
        simulation.advance()
    assert jobs.calls == ["007", {"1": [2, "x"]}]
    assert result.kwargs == {"value": {"1": [2, "x"]}}


@pytest.mark.django_db
def test_it_is_one_insert_in_the_callers_transaction(jobs):
    with transaction.atomic():
        with CaptureQueriesContext(connection) as queries:
            jobs.echo.enqueue(1)
        assert TaskRun.objects.get().function == "depot.jobs.echo"
        transaction.set_rollback(True)
    assert [query["sql"].split()[0] for query in queries] == ["INSERT"]
    assert not TaskRun.objects.exists()


@pytest.mark.django_db
def test_what_could_not_run_is_refused(depot, jobs):
    for args, fault in [
        ((), "to: This argument is required"),
        (("x" * 300_000,), "at most 256 KiB"),
        ((float("nan"),), "NaN"),
        (("a\0b",), "NUL"),
    ]:
        with pytest.raises(depot.invalid, match=fault):
            jobs.mail.enqueue(*args)
    with pytest.raises(TypeError, match="Unsupported type"):
        jobs.mail.enqueue(object())
    with pytest.raises(depot.invalid, match="not valid for backend"):
        jobs.mail.using(queue_name="post")
    depot.configure(QUEUES=[])
    with pytest.raises(depot.invalid, match="no queue named 'post'"):
        jobs.mail.using(queue_name="post").enqueue("a")
    assert not TaskRun.objects.exists()


@pytest.mark.django_db
def test_each_default_overrides_the_one_before(depot):
    depot.configure(OPTIONS={"RETRIES": 2, "timeout": "1m", "priority": 1})
    module = depot.load(
        "depot.layers",
        """
        from django_tickwheel import register

        @task
        def plain(): ...

        @register(retries=5)
        @task(priority=2, queue_name="mail")
        def special(): ...
        """,
    )
    for task in (module.plain, module.special, module.special.using(priority=0, queue_name="default")):
        task.enqueue()
    rows = TaskRun.objects.order_by("id")
    assert [(row.queue, row.priority, row.options["retries"], row.isolated) for row in rows] == [
        ("default", 1, 2, True),
        ("mail", 2, 5, True),
        ("default", 0, 5, True),
    ]


def test_the_check_names_each_bad_setting(depot, settings):
    assert depot.backend.check() == []
    depot.configure(OPTIONS={"retrys": 1, "timeout": "soon", "queue": "post", " Retries": 3})
    faults = [message.msg for message in depot.backend.check()]
    assert [fault.partition(":")[0] for fault in faults] == [
        f"TASKS['default']['OPTIONS'][{name!r}]" for name in ("retrys", "timeout", "queue")
    ]
    settings.TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": "mail"}}
    assert "must be a list" in depot.backend.check()[0].msg


def test_a_periodic_task_runs_here_with_its_own_queue_and_priority(depot, simulate):
    module = depot.load(
        "depot.nightly",
        """
        from django_tickwheel import periodic

        @periodic(interval="1h", timeout="1m", args=[4])
        @task(queue_name="mail", priority=9, takes_context=True)
        def digest(context, size: int):
            return [context.task_result.id, context.attempt, size]
        """,
    )
    with simulate() as simulation:
        (run,) = simulation.advance("1h")
        assert (run.queue, run.priority, run.result) == ("mail", 9, [result_id(run.id), 1, 4])
        result = module.digest.get_result(result_id(run.id))
        assert (result.args, result.return_value) == ([4], run.result)
        assert scheduler.stats().queued == 0
        with pytest.raises(InvalidTask, match="integer"):
            scheduler.add("other", module.digest, args=["four"], interval="1h")


def test_using_another_backend(depot, jobs, simulate):
    module = depot.load(
        "depot.elsewhere",
        """
        from django_tickwheel import current_run, register

        @register
        @task(backend="immediate")
        def where():
            return current_run().function
        """,
    )
    with simulate() as simulation:
        assert jobs.echo.using(backend="immediate").enqueue(1).return_value == 1
        here = module.where.using(backend="default").enqueue()
        jobs.errors.append(OSError())
        retried = jobs.flaky.using(backend="second").enqueue()
        runs = simulation.advance()
        here.refresh()
        assert here.return_value == "depot.elsewhere.where@default"
        assert len(runs.of(module.where)) == 1
        stored = depot.backend.get_result(retried.id)
        assert (stored.backend, stored.status, stored.attempts) == ("second", "SUCCESSFUL", 2)


class Subclass(Backend):
    pass


def test_the_queues_of_a_subclass_count_as_declared(depot, settings):
    settings.TASKS = {
        "default": {"BACKEND": f"{__name__}.Subclass", "QUEUES": ["default", "mail"]},
        "other": {"BACKEND": f"{depot.package}.backends.dummy.DummyBackend", "QUEUES": ["theirs"]},
    }
    assert (list(get_config().queues), depot.backend.check()) == (["default", "mail"], [])
