"""Queues and priority, over one node and several."""

from itertools import cycle

import pytest

from django_tickwheel import InvalidTask
from django_tickwheel.conf import get_config, read_settings
from django_tickwheel.engine.queues import choose_queues
from django_tickwheel.models import AuditEntry
from django_tickwheel.testing import Simulation
from tests.shop.tasks import follow_script, work
from tests.support.rig import after, micros, peak

QUEUES = {"payments": {"limit": 5}, "mail": {"rate": "100/m"}, "sms": {"rate": "3/s", "limit": 2}, "pdf": {}}


@pytest.fixture(autouse=True)
def queues(settings):
    settings.TICKWHEEL = {**getattr(settings, "TICKWHEEL", {}), "QUEUES": QUEUES}


def start_nodes(rig):
    rig.configure(queues=get_config().queues)
    return [rig.start_node() for _ in range(3 if rig.storage.shared else 1)]


def enqueue(rig, count, seconds=0, **options):
    return rig.scheduler.enqueue_many([{"function": work, "kwargs": {"seconds": seconds}, **options}] * count)


def most_in_any(period, runs):
    starts = sorted(run.started_at for run in runs)
    return max(sum(start <= other < start + micros(period) for other in starts) for start in starts)


def test_a_limit_covers_jobs_and_tasks_and_holds_up_no_other_queue(rig):
    start_nodes(rig)
    enqueue(rig, 40, 1, queue=" Payments ")
    for key in "abc":
        rig.scheduler.add(key, work, kwargs={"seconds": 1}, at=after("2s"), queue="payments")
    rig.scheduler.add("poll", work, interval="1s")
    rig.advance("10s")
    paid = [run for run in rig.runs() if run.group.queue == "payments"]
    assert (len(paid), peak(paid)) == (43, 5)
    assert [run.started_at - run.scheduled_for for run in rig.runs("poll")] == [0] * 10


def test_each_queue_is_described(rig):
    nodes = start_nodes(rig)
    enqueue(rig, 8, 10, queue="payments")
    enqueue(rig, 1, queue="payments", delay="1h")
    rig.advance("2s")
    queues = rig.scheduler.queues()
    payments, mail = queues["payments"], queues["mail"]
    assert list(queues) == ["default", *QUEUES]
    assert (payments.limit, payments.running, payments.waiting, payments.waiting_since) == (5, 5, 3, after(0))
    assert (mail.rate, mail.waiting, sorted(mail.nodes)) == ("100/1m", 0, sorted(node.name for node in nodes))


def test_the_strictest_limit_wins(rig):
    start_nodes(rig)
    rig.scheduler.set_max_concurrency(3)
    enqueue(rig, 12, 1, queue="payments")
    rig.advance("5s")
    assert (len(rig.runs()), peak(rig.runs())) == (12, 3)


@pytest.mark.parametrize(("limit", "expected"), [(2, 2), ("8", 8), (None, 12)])
def test_a_limit_changes_live(rig, limit, expected):
    start_nodes(rig)
    enqueue(rig, 5, 1, queue="payments")
    rig.advance("1.5s")
    rig.scheduler.set_queue_limit("payments", limit)
    enqueue(rig, 12, 1, queue="payments")
    rig.advance("7s")
    assert (len(rig.runs()), peak(rig.runs()[5:])) == (17, expected)


def test_the_settings_apply_again_once_their_limit_is_set(db_rig):
    start_nodes(db_rig)
    db_rig.scheduler.set_queue_limit("payments", 2)
    db_rig.scheduler.set_queue_limit("payments", 5)
    assert db_rig.storage.nodes.read_cluster()[:3:2] == (None, {})
    assert [entry.changes for entry in AuditEntry.objects.order_by("pk")] == [
        {"limit of payments": [5, 2]},
        {"limit of payments": [2, 5]},
    ]
    with pytest.raises(InvalidTask, match="Did you mean payments"):
        db_rig.scheduler.set_queue_limit("payment", 5)


@pytest.mark.parametrize("start_delay", [[0], [90_000, 0, 0], [300_000, 0, 0], [300_000]])
def test_a_rate_holds_in_any_period_however_slowly_runs_start(rig, start_delay):
    delays = cycle(start_delay)
    for node in start_nodes(rig):
        node.start_delay = lambda: next(delays)
    enqueue(rig, 30, queue="sms")
    rig.advance("30s")
    assert (len(rig.runs()), most_in_any("1s", rig.runs())) == (30, 3)


def test_a_rate_is_nearly_used_up(rig):
    start_nodes(rig)
    enqueue(rig, 250, queue="mail")
    rig.advance("123s")
    assert (len(rig.runs()), most_in_any("1m", rig.runs())) == (250, 100)


@pytest.mark.django_db
def test_a_simulation_follows_a_rate_exactly():
    with Simulation(declared=False) as simulation:
        simulation.scheduler.enqueue_many([{"function": work, "queue": "mail"}] * 250)
        assert [len(simulation.advance(span).of(work)) for span in (0, "59s", "1s", "1h")] == [
            100,
            0,
            100,
            50,
        ]


def test_higher_priority_starts_first(rig):
    rig.configure(workers=1, queues=get_config().queues)
    low, high, middle = (enqueue(rig, 2, 1, priority=priority) for priority in (-10, 10, 0))
    rig.start_node()
    rig.advance("7s")
    assert [run.id for run in rig.runs()] == [job.id for job in high + middle + low]


def test_it_does_in_a_full_queue_too(rig):
    start_nodes(rig)
    enqueue(rig, 50, 1, queue="payments")
    rig.advance("0.5s")
    (urgent,) = enqueue(rig, 1, 1, queue="payments", priority=1)
    rig.advance("2s")
    assert urgent.id in [run.id for run in rig.runs()]


def test_a_flood_of_hung_jobs_leaves_room_for_another_function(rig):
    rig.start_node()
    enqueue(rig, 500, 3600)
    rig.advance("2s")
    rig.scheduler.enqueue(follow_script, ["done"], priority=0)
    rig.advance("200ms")
    assert [run.status for run in rig.runs()] == ["succeeded"]


@pytest.mark.parametrize("queue", ["payments", "sms"])
def test_functions_take_turns_at_a_queues_last_slot(rig, queue):
    start_nodes(rig)
    rig.scheduler.set_queue_limit(queue, 1)
    enqueue(rig, 100, 0.2, queue=queue)
    rig.scheduler.add("poll", follow_script, args=["done"], interval="2s", queue=queue, priority=0)
    rig.advance("7.5s")
    assert len(rig.runs("poll")) == 3


def test_work_that_no_node_serves_is_overdue_and_runs_when_one_does(rig, events):
    rig.configure(queues=get_config().queues)
    node = rig.start_node(queues=choose_queues(None, ["PDF"]))
    enqueue(rig, 2, queue="pdf")
    rig.scheduler.add("task", work, interval="10s", queue="pdf")
    rig.advance("85s")
    assert rig.runs() == []
    assert sorted(
        (details["key"], details["reason"]) for name, details in events if name == "task_overdue"
    ) == [
        ("task", "No live node serves the queue 'pdf'."),
        ("tests.shop.tasks.work", "No live node serves the queue 'pdf'."),
    ]
    rig.stop(node)
    rig.start_node(queues=["pdf"])
    rig.advance("1s")
    assert sorted(run.status for run in rig.runs()) == ["missed", "succeeded", "succeeded", "succeeded"]


def test_a_critical_job_is_overdue_behind_other_work(rig, events):
    rig.configure(queues=get_config().queues)
    rig.start_node(queues=["default"])
    rig.scheduler.add("task", work, interval="1d", queue="pdf")
    rig.scheduler.run_now("task")
    rig.scheduler.enqueue(work, queue="pdf")
    rig.scheduler.enqueue(work, queue="pdf", critical=True, delay="20s")
    rig.advance("100s")
    overdue = [(details["key"], details["critical"]) for name, details in events if name == "task_overdue"]
    assert sorted(overdue) == [
        ("task", False),
        ("tests.shop.tasks.work", False),
        ("tests.shop.tasks.work", True),
    ]


def test_a_task_that_waits_its_turn_is_not_overdue(rig, events, settings):
    settings.TICKWHEEL = settings.TICKWHEEL | {"OVERDUE_AFTER": 2}
    rig.scheduler.configure(storage=rig.scheduler.mode)
    start_nodes(rig)
    enqueue(rig, 5, 8, queue="payments")
    rig.scheduler.add("task", work, at=after("1s"), queue="payments")
    rig.advance("9s")
    assert rig.history("task") == [("succeeded", after("1s"))]
    assert "task_overdue" not in [name for name, _ in events]


def test_the_work_of_a_queue_that_is_no_longer_declared_is_kept(rig, events):
    rig.configure(queues={"default": get_config().queues["default"]})
    enqueue(rig, 1, queue="pdf")
    rig.start_node()
    rig.advance("70s")
    (overdue,) = [details for name, details in events if name == "task_overdue"]
    assert (rig.runs(), rig.scheduler.stats().queued) == ([], 1)
    assert "'pdf', is not declared" in overdue["reason"]


def test_a_tasks_waiting_runs_move_with_it(rig):
    rig.configure(queues=get_config().queues)
    rig.start_node(queues=["default"])
    rig.scheduler.add("task", work, interval="1h", queue="pdf")
    rig.scheduler.run_now("task")
    rig.advance("1s")
    assert rig.runs() == []
    rig.scheduler.reset("task", work, interval="1h")
    rig.advance("1s")
    assert [(run.status, run.group.queue) for run in rig.runs()] == [("succeeded", "default")]


@pytest.mark.parametrize(
    ("typed", "starts", "period"),
    [
        ("100/m", 100, "1m"),
        (" 5 / S", 5, "1s"),
        ("10/30s", 10, "30s"),
        ("9 per hour", 9, "1h"),
        ("1/min", 1, "1m"),
        ("1,000/day", 1000, "1d"),
    ],
)
def test_a_rate_as_people_type_it(settings, typed, starts, period):
    settings.TICKWHEEL = {"QUEUES": {"mail": {"rate": typed}}}
    assert get_config().queues["mail"].rate == (starts, micros(period))


@pytest.mark.parametrize(
    ("queues", "words"),
    [
        ({"mail": {"rate": "100"}}, 'such as "100/m"'),
        ({"mail": {"rate": "0/m"}}, 'such as "100/m"'),
        ({"mail": {"rate": "5/fortnight"}}, "period is wrong"),
        ({"mail": {"limt": 5}}, '"limit", "rate"'),
        ({"mail": 5}, '"limit", "rate"'),
        ({"mail": {"limit": "five"}}, "whole number"),
        ({"mail": {}, "Mail": {}}, "letter case"),
        ({"a,b": {}}, "comma"),
    ],
)
def test_a_bad_queue_is_named(settings, queues, words):
    settings.TICKWHEEL = {"QUEUES": queues}
    (problem,) = read_settings()[1]
    assert words in problem
    assert repr(list(queues)[-1]) in problem
