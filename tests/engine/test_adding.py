"""What `add` accepts and refuses, on both storages."""

import asyncio
from datetime import date, timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_tickwheel import InvalidTask, Scheduler, TaskExists, TaskNotFound, Trigger
from django_tickwheel.api.managing import Managing
from tests.shop.tasks import send_report, unregistered, work
from tests.support.rig import after


class Unregistered(Trigger):
    type_name, config = "unregistered", ""

    @classmethod
    def from_config(cls, text):
        return cls()

    def next_after(self, instant):
        return instant + timedelta(hours=1)


@pytest.mark.parametrize(
    ("changes", "option", "words"),
    [
        ({"function": lambda: None}, "function", "lambda"),
        ({"function": unregistered}, "function", "regist"),
        ({"function": "os.system"}, "function", "regist"),
        ({"function": send_report}, "args", "team"),
        ({"function": send_report, "args": ["seven"]}, "args", "team"),
        ({"function": send_report, "args": [None]}, "args", "team"),
        ({"interval": "5M"}, "interval", "5M"),
        ({"interval": "9ms"}, "interval", "10 ms"),
        ({"key": " "}, "key", "needs a key"),
        ({"key": "k" * 201}, "key", "200 characters"),
        ({"key": "a\x00b"}, "key", "control"),
        ({"name": "\ud800"}, "name", "control"),
        ({"overlap": "sometimes"}, "overlap", "queue_one"),
        ({"misfire_grace": "5s"}, "misfire_grace", "skip"),
        ({"retries": -1}, "retries", "from 0"),
        ({"retries": 1.5}, "retries", "whole number"),
        ({"max_instances": True}, "max_instances", "whole number"),
        ({"timeout": 0}, "timeout", "at least"),
        ({"critical": "maybe"}, "critical", "true or false"),
        ({"retrys": 3}, "retrys", "Did you mean retries"),
        ({"team": 3}, "team", "args or kwargs"),
        ({"routing": {"queue": "mail"}}, "routing", "Celery"),
        ({"exclude": ["nowhere"]}, "exclude", "nowhere"),
    ],
)
def test_bad_input_is_refused_by_option_and_stores_nothing(rig, changes, option, words):
    with pytest.raises(InvalidTask) as caught:
        rig.scheduler.add(**{"key": "task", "function": work, "interval": "1m", **changes})
    faults = caught.value.message_dict
    assert words in " ".join(faults.get(option) or faults["kwargs"])
    assert rig.scheduler.state() == {}


def test_options_as_people_type_them(rig):
    typed = {"interval": "90 Seconds", "overlap": " Queue-One ", "retries": "3", "critical": "Yes"}
    clean = {"interval": 90, "overlap": "queue_one", "retries": 3, "critical": True}
    one = rig.scheduler.add(" a ", " tests.shop.tasks.work ", name="same", max_instances=0, **typed)
    other = rig.scheduler.add("b", work, name="same", max_instances=None, **clean)
    assert rig.scheduler.get("a").options == one.options == other.options | {"key": "a"}


def test_a_timeout_implies_isolation(rig):
    assert rig.scheduler.add("task", work, interval="1m", timeout="5s").options["isolated"] is True


def test_keys_are_compared_exactly(rig):
    keys = ["job", "JOB", "jöb", "😀", "😁", "k" * 200, "100%s ' \" \\ {x}"]
    for key in keys:
        rig.scheduler.add(key, work, interval="1m")
    assert [rig.scheduler.get(key).key for key in keys] == keys
    with pytest.raises(TaskExists, match="jöb"):
        rig.scheduler.add("jöb", work, interval="1h")


def test_add_many_is_all_or_nothing(rig):
    specs = [{"key": f"t{n}", "function": work, "interval": n + 1} for n in range(3)]
    rig.scheduler.add("taken", work, interval="1m")
    with pytest.raises(InvalidTask, match=r"Item 3 \(bad\)"):
        rig.scheduler.add_many([*specs, {"key": "bad", "function": work, "cron": "never"}])
    with pytest.raises(TaskExists, match="taken"):
        rig.scheduler.add_many([*specs, specs[0] | {"key": "taken"}])
    with pytest.raises(TaskExists, match="twice"):
        rig.scheduler.add_many([*specs, specs[0]])
    assert list(rig.scheduler.state()) == ["taken"]
    added = rig.scheduler.add_many(iter(specs))
    assert [(task.id, task.next_run_at) for task in added] == [
        (rig.scheduler.get(f"t{n}").id, after(n + 1)) for n in range(3)
    ]


def test_a_batch_too_large_for_one_statement_is_stored_whole(db_rig):
    specs = [{"key": f"t{n}", "function": work, "interval": "1h"} for n in range(5001)]
    added = db_rig.scheduler.add_many(specs)
    assert {task.key: task.id for task in added} == {key: t.id for key, t in db_rig.scheduler.state().items()}


def test_arguments_reach_the_function_as_its_own_types(rig):
    rig.start_node()
    kwargs = {"day": date(2027, 3, 1), "budget": Decimal("1.10")}
    rig.scheduler.add("report", "tests.shop.old.send_report", args=["7"], kwargs=kwargs, at=after("1s"))
    rig.advance("2s")
    (run,) = rig.runs()
    assert run.outcome.output == "Report for team 7\n"
    assert "datetime.date(2027, 3, 1)" in run.outcome.result
    assert "Decimal('1.10')" in run.outcome.result


def test_only_memory_takes_an_unregistered_trigger(rig, calls):
    if rig.scheduler.mode == "database":
        with pytest.raises(InvalidTask, match="register_trigger"):
            rig.scheduler.add("task", work, trigger=Unregistered())
        return
    rig.start_node()
    rig.scheduler.add("task", work, trigger=Unregistered())
    rig.advance("1h")
    assert calls == [("task", after("1h"), 1)]


@pytest.mark.parametrize("call", ["get", "remove", "pause", "resume", "run_now", "upcoming"])
def test_an_unknown_key_is_named(rig, call):
    with pytest.raises(TaskNotFound, match="ghost"):
        getattr(rig.scheduler, call)("ghost\x00")


def test_a_task_added_in_a_transaction_that_rolls_back_never_runs(db_rig, calls):
    db_rig.start_node()
    with transaction.atomic():
        db_rig.scheduler.add("task", work, at=db_rig.now)
        transaction.set_rollback(True)
    db_rig.advance("1s")
    assert calls == []


def test_a_task_can_be_added_paused(rig, calls):
    rig.scheduler.add("one", work, at=rig.now, paused=True)
    rig.scheduler.add_many([{"key": "two", "function": work, "interval": "1s", "paused": "Yes"}])
    rig.start_node()
    rig.advance("2s")
    assert ({task.state for task in rig.scheduler.state().values()}, calls) == ({"paused"}, [])
    rig.scheduler.resume("one")
    rig.advance("1s")
    assert [key for key, _, _ in calls] == ["one"]


def test_add_many_replaces_all_or_nothing(rig):
    def specs(*intervals):
        return [{"key": f"k{i}", "function": work, "interval": each} for i, each in enumerate(intervals)]

    first = rig.scheduler.add_many(specs("1h", "1h"))
    rig.advance("1m")
    for bad in (specs("2h") * 2, [*specs("2h"), specs("2h", "2h", "2h")[2] | {"exclude": ["nowhere"]}]):
        with pytest.raises(InvalidTask):
            rig.scheduler.add_many(bad, replace=True)
    assert [task.schedule for task in rig.scheduler.state().values()] == [first[0].schedule] * 2
    same, changed, new = rig.scheduler.add_many(specs("1h", "2h", "3h"), replace=True)
    assert (same.id, same.next_run_at, changed.id) == (first[0].id, first[0].next_run_at, first[1].id)
    assert (changed.next_run_at, new.next_run_at) == (after("121m"), after("181m"))


def test_every_call_has_an_async_form(rig):
    calls = {name for name, member in vars(Managing).items() if callable(member) and name[0] != "_"}
    undocumented = {"configure", "editing", "add_jobs", "find_calendars"}
    assert {name for name in calls if not hasattr(Scheduler, f"a{name}")} == undocumented

    async def use():
        await rig.scheduler.aadd("one", work, interval="1h")
        await rig.scheduler.apause("one", note="Later")
        job = await rig.scheduler.aenqueue(work, delay="1h")
        with pytest.raises(InvalidTask):
            await rig.scheduler.aadd("two", work)
        return (await rig.scheduler.aget("one")).pause_note, (await rig.scheduler.acancel(job.id)).status

    assert async_to_sync(use)() == ("Later", "cancelled")


def test_async_code_can_start_and_stop_a_scheduler(calls):
    async def use():
        async with Scheduler("memory") as local:
            await local.aenqueue(work)
            while not calls:
                await asyncio.sleep(0.01)
        return local.running

    assert asyncio.run(use()) is False
