from datetime import date, timedelta
from importlib import import_module

import django
import pytest
from celery import Celery
from django.contrib.auth.models import Group, User
from django.db import IntegrityError
from django.test import TestCase
from django.utils import timezone
from django.utils.timezone import now as imported_now

from django_tickwheel import RetryLater, Scheduler, TaskNotFound, current_run, periodic, register, scheduler
from django_tickwheel.functions import decorators
from django_tickwheel.instants import as_project_time
from django_tickwheel.models import Node, PeriodicTask, TaskRun
from django_tickwheel.testing import Simulation
from tests.shop.tasks import send_report, work
from tests.support.rig import NOON, after

task = import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks").task
celery = Celery(set_as_current=False, broker="memory://")
seen = []


@register
def look():
    seen.append((timezone.now(), imported_now()))


@register
def follow_up():
    scheduler.add("follow-up", work, at=current_run().scheduled_for + timedelta(seconds=5))
    scheduler.pause("victim")


@register
def add_group(name: str):
    Group.objects.create(name=name)


@register
async def count_groups():
    return await Group.objects.acount()


@register
@celery.task(bind=True, autoretry_for=[OSError], max_retries=2, shared=False)
def on_celery(self, day: date, fail: bool = False):
    if fail or not self.request.retries:
        raise OSError("Not yet.")
    return [repr(day), self.request.retries]


@register
@task(takes_context=True)
async def on_django_tasks(context, day: date):
    return [day, context.attempt, current_run().key]


@pytest.fixture(params=[pytest.param("database", marks=pytest.mark.django_db), "memory"])
def storage(request, settings):
    settings.TICKWHEEL = {"STORAGE": request.param}


@pytest.fixture
def simulation(storage):
    with Simulation(NOON, declared=False) as simulation:
        yield simulation


def test_a_week_runs_every_instant_in_order(simulation, calls):
    scheduler.add("daily", work, cron="30 9 * * *", timezone="UTC")
    scheduler.add("often", work, interval="6h")
    runs = simulation.advance("1 week")
    expected = [("often", NOON + timedelta(hours=6 * n), 1) for n in range(1, 29)]
    expected += [("daily", after("21h30m") + timedelta(n), 1) for n in range(7)]
    assert calls == sorted(expected, key=lambda call: call[1])
    assert [(run.task_key, run.started_at, run.attempt) for run in runs.succeeded] == calls
    assert (len(runs.of("daily")), simulation.now, simulation.runs) == (7, after("7d"), runs)


@pytest.mark.parametrize("trigger", ["interval", "repeat_after"])
@pytest.mark.parametrize("step", [timedelta(microseconds=10_001), timedelta(days=400)])
def test_a_run_starts_on_its_microsecond(simulation, trigger, step):
    scheduler.add("a", work, **{trigger: step})
    assert len(simulation.advance(5 * step - timedelta(microseconds=1))) == 4
    assert len(simulation.advance(timedelta(microseconds=1))) == 1
    assert [(run.status, run.started_at) for run in simulation.runs] == [
        ("succeeded", NOON + n * step) for n in range(1, 6)
    ]


def test_jitter_and_a_global_limit_lose_nothing(simulation):
    scheduler.set_max_concurrency(1)
    scheduler.add_many({"key": key, "function": work, "interval": "1h"} for key in "abc")
    scheduler.add("jittery", work, interval="1h", jitter="1m")
    runs = simulation.advance("3h1m")
    assert len(runs) == len(runs.succeeded) == 12
    assert all(run.started_at > run.scheduled_for for run in runs.of("jittery"))


def test_the_last_attempt_raises_and_time_stops_there(simulation):
    scheduler.add("a", work, kwargs={"fail": True}, interval="1h", retries=2, retry_delay="1m")
    with pytest.raises(ValueError, match=r"It broke\.\nIn task 'a'"):
        simulation.advance("1d")
    first, second, third = (run.started_at for run in simulation.runs.failed)
    assert first == after("1h")
    assert after("61m") <= second <= after("61m6s")
    assert after("63m") <= third == simulation.now <= after("63m18s")
    simulation.raise_exceptions = False
    runs = simulation.advance("61m")
    assert [(run.attempt, type(run.exception)) for run in runs] == [(n, ValueError) for n in (1, 2, 3)]
    assert scheduler.get("a").consecutive_failures == 2


def test_results_output_and_run_now(simulation):
    scheduler.add("a", send_report, args=["7"], interval="1d", timeout="1s")
    scheduler.run_now("a")
    (run,) = simulation.advance()
    assert (run.result["team"], run.output) == (7, "Report for team 7\n")


def test_what_a_function_changes_takes_effect(simulation):
    scheduler.add("first", follow_up, at=after("1h"))
    scheduler.add("victim", work, interval="61m")
    assert [run.task_key for run in simulation.advance("1d")] == ["first", "follow-up"]


def test_an_outage_meets_the_misfire_policy(simulation):
    scheduler.add("a", work, interval="1h")
    simulation.outage("3h30m")
    assert sorted(run.status for run in simulation.advance()) == ["missed", "succeeded"]


def test_djangos_now_follows_the_clock_until_the_end(storage):
    seen.clear()
    with Simulation("2031-01-01 00:00Z", declared=False) as simulation:
        scheduler.add("a", look, interval="1h")
        (run,) = simulation.advance_to("2031-01-01 01:30Z")
        assert seen == [(as_project_time(run.scheduled_for),) * 2]
        assert User().date_joined == as_project_time(simulation.now)
        assert timezone.template_localtime(NOON, use_tz=True).tzinfo == timezone.get_current_timezone()
    assert timezone.now().date() - date.today() <= timedelta(1)


@pytest.mark.parametrize(("declared", "ran"), [(True, ["a", "b"]), (["b"], ["b"]), (False, [])])
def test_declared_schedules(storage, monkeypatch, declared, ran):
    monkeypatch.setattr(decorators, "_declarations", type(decorators._declarations)())
    periodic(key="a", interval="1h")(look)
    periodic(key="b", interval="1h")(look)
    with Simulation(declared=declared) as simulation:
        assert sorted(run.task_key for run in simulation.advance("1h")) == ran


def test_other_engines_tasks_run_inline_as_on_a_worker(simulation):
    scheduler.add("celery", on_celery, args=["2027-05-01"], at=after("1s"))
    scheduler.add("tasks", on_django_tasks, args=[date(2027, 5, 1)], at=after("2s"))
    results = [run.result for run in simulation.advance("1m")]
    assert results == [["datetime.date(2027, 5, 1)", 1], ["2027-05-01", 1, "tasks"]]
    scheduler.add("failing", on_celery, args=["2027-05-01", True], at=NOON)
    with pytest.raises(OSError, match="Not yet"):
        simulation.advance()


def test_misuse_is_named(storage):
    with pytest.raises(RuntimeError, match="Enter the simulation first"):
        Simulation().advance("1h")
    with pytest.raises(TaskNotFound), Simulation(declared=["nope"]):
        pass
    with Simulation(NOON, declared=False) as simulation, pytest.raises(ValueError, match="only forwards"):
        simulation.advance_to("2027-01-01")


def test_memory_storage_is_emptied_for_the_next_test(settings):
    settings.TICKWHEEL = {"STORAGE": "memory"}
    with Simulation(declared=False):
        scheduler.add("a", work, interval="1h")
    assert scheduler.state() == {}


@pytest.mark.django_db
def test_a_task_that_cannot_run_holds_up_no_other():
    with Simulation(NOON, declared=False) as simulation:
        for key, interval in [("gone", "1m"), ("blocked", "2m"), ("sound", "1h")]:
            added = scheduler.add(key, work, interval=interval, overlap="queue", end_time=after("2h"))
            if key == "blocked":
                TaskRun.objects.create(task_id=added.id, task_key=key, status="running", scheduled_for=NOON)
        PeriodicTask._base_manager.filter(key="gone").update(function="no.such.function")
        assert [run.task_key for run in simulation.advance("2h")] == ["sound", "sound"]


class InATestCase(TestCase):
    def setUp(self):
        self.simulation = self.enterContext(Simulation(NOON, declared=False))

    def test_functions_share_the_tests_transaction(self):
        Group.objects.create(name="first")
        scheduler.add("add", add_group, args=["second"], at=after("1m"))
        scheduler.add("count", count_groups, at=after("2m"))
        self.assertEqual(self.simulation.advance("1h")[-1].result, 2)
        self.assertEqual(TaskRun.objects.filter(status="succeeded").count(), 2)
        self.assertEqual(Node.objects.live().count(), 1)

    def test_a_failed_query_leaves_it_usable(self):
        scheduler.add("add", add_group, args=["twice"], interval="1m")
        with self.assertRaises(IntegrityError):
            self.simulation.advance("1h")
        self.assertEqual((Group.objects.count(), TaskRun.objects.failures().count()), (1, 1))


@register
def never_ready():
    raise RetryLater


def test_a_function_that_defers_for_ever_does_not_hang_the_test():
    with Simulation(scheduler=Scheduler("memory")) as simulation:
        simulation.scheduler.enqueue(never_ready)
        with pytest.raises(RuntimeError, match="never_ready keeps raising RetryLater"):
            simulation.advance()


def test_djangos_own_datetime_still_works(simulation):
    """Many projects write `timezone.datetime`, though Django does not document it."""
    assert timezone.datetime(2027, 3, 1, 12, tzinfo=NOON.tzinfo) == NOON
    assert timezone.datetime.fromisoformat(NOON.isoformat()) == NOON
