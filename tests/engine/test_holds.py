import pytest

from django_tickwheel import InvalidTask, acting_as, scheduler
from django_tickwheel.models import AuditEntry
from django_tickwheel.monitoring.health import check_health
from django_tickwheel.testing import Simulation
from tests.shop.tasks import work
from tests.support.rig import NOON, after


@pytest.fixture(autouse=True)
def queues(settings):
    settings.TICKWHEEL = {"QUEUES": ["mail"]}


def test_nothing_new_starts_and_misfire_covers_the_gap(rig, calls, events):
    rig.scheduler.add("slow", work, kwargs={"seconds": 5}, at=NOON)
    rig.scheduler.add("latest", work, interval="1m", critical=True)
    rig.scheduler.add("each", work, interval="1m", misfire="all")
    rig.start_node()
    rig.advance("1s")
    rig.scheduler.hold("Upgrading")
    rig.scheduler.add("added meanwhile", work, at=after("10s"))
    rig.scheduler.enqueue(work)
    rig.scheduler.run_now("slow")
    rig.advance("200s")
    assert (len(calls), rig.history()) == (1, [("succeeded", NOON)])
    rig.scheduler.release()
    rig.advance("10s")
    assert rig.history("latest") == [("missed", after("1m")), ("succeeded", after("3m"))]
    assert rig.runs("latest", "missed")[0].reason.startswith("It was on hold.")
    assert rig.history("each") == [("succeeded", after(f"{minutes}m")) for minutes in (1, 2, 3)]
    assert len(calls) == 8
    assert "task_overdue" not in {name for name, _ in events}


def test_a_hold_binds_from_its_commit_though_no_node_has_been_told(rig, calls):
    rig.scheduler.add("tick", work, interval="1s", overlap="queue", kwargs={"seconds": 1.5})
    node = rig.start_node()
    rig.advance("3.95s")
    node.poll_now = lambda: None
    rig.scheduler.hold()
    started = len(calls)
    rig.advance("2s")
    assert len(calls) == started


def test_a_queue_has_a_hold_of_its_own(rig, calls):
    rig.scheduler.add("letter", work, at=after("1s"), queue="mail")
    rig.scheduler.add("other", work, at=after("1s"))
    rig.start_node()
    rig.scheduler.hold(queue=" Mail ")
    rig.scheduler.hold()
    rig.scheduler.release()
    rig.advance("2s")
    assert [key for key, _, _ in calls] == ["other"]
    assert {name: queue.held for name, queue in rig.scheduler.queues().items()} == {
        "default": False,
        "mail": True,
    }
    rig.scheduler.release("mail")
    rig.advance("1s")
    assert [key for key, _, _ in calls] == ["other", "letter"]


def test_an_unknown_queue_is_refused(rig):
    for call in (rig.scheduler.hold, rig.scheduler.release):
        with pytest.raises(InvalidTask, match="Did you mean mail"):
            call(queue="mails")
    assert rig.scheduler.holds() == []


def test_a_hold_is_on_record_and_health_mentions_it(db_rig):
    db_rig.scheduler.add("tick", work, interval="10s")
    db_rig.start_node()
    with acting_as("ops"):
        for note in ("", "Upgrading", ""):
            db_rig.scheduler.hold(note)
    db_rig.advance("90s")
    (hold,) = db_rig.scheduler.holds()
    assert (hold.queue, hold.since, hold.note, hold.actor) == (None, NOON, "Upgrading", "ops")
    assert (check_health().problems, check_health().notes) == ([], [str(hold)])
    db_rig.scheduler.release()
    db_rig.scheduler.release()
    assert check_health().problems == []
    assert list(AuditEntry.objects.order_by("pk").values_list("action", flat=True)) == [
        "added",
        "held",
        "held",
        "released",
    ]


def test_a_simulation_honours_it(db):
    with Simulation(NOON) as simulation:
        scheduler.add("tick", work, interval="1h")
        scheduler.hold()
        assert simulation.advance("90m") == []
        scheduler.release()
        assert [run.scheduled_for for run in simulation.advance()] == [after("1h")]


def test_a_queue_limit_of_zero_is_refused(rig):
    with pytest.raises(InvalidTask, match=r'"hold".*"none"'):
        rig.scheduler.set_queue_limit("mail", 0)
