import re

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_tickwheel import InvalidTask, RetryLater, scheduler
from django_tickwheel.engine.middleware import load_middleware
from django_tickwheel.models import PeriodicTask, TaskRun
from tests.integrations.samples import coroutine, customer, plain, seen

WAYS = {
    "add": lambda: scheduler.add("a", plain, interval="1m"),
    "add_many": lambda: scheduler.add_many([{"key": "a", "function": plain, "interval": "1m"}]),
    "create": lambda: PeriodicTask.objects.create(
        key="a", function=f"{plain.__module__}.plain", trigger="interval", trigger_config="1m"
    ),
    "enqueue": lambda: scheduler.enqueue(plain),
    "enqueue_many": lambda: scheduler.enqueue_many([{"function": coroutine}]),
}


def frames(run):
    return re.findall(r'File ".*", line \d+, in (\S+)', run.error)


@pytest.mark.parametrize("way", WAYS)
def test_what_is_captured_reaches_the_run(use, simulation, way):
    use("Customer")
    token = customer.set("Nörth")
    WAYS[way]()
    customer.reset(token)
    assert simulation.advance("1m")[0].result == ["Nörth", {"customer": "Nörth"}]
    assert customer.get() is None


@pytest.mark.parametrize("kind", ["job", "task"])
def test_every_attempt_has_the_meta(use, rig, kind):
    use("Customer")
    rig.start_node()
    token, options = customer.set("north"), {"args": ["fail", "later", "return"], "retries": 1}
    if kind == "job":
        rig.scheduler.enqueue(plain, **options)
    else:
        rig.scheduler.add("a", plain, at=rig.now, **options)
    customer.reset(token)
    rig.advance("1m")
    assert seen == [{"customer": "north"}, "call"] * 3


def test_the_first_listed_is_outermost_and_each_sees_the_exception(use, run):
    use("Outer", "Inner")
    run("fail", "later", "return", retries=1)
    start = ["Outer in", "Inner in", "call"]
    assert seen == [
        *(*start, ("Inner", ValueError, True), ("Outer", ValueError, True)),
        *(*start, ("Inner", RetryLater, False), ("Outer", RetryLater, False)),
        *(*start, "Inner out", "Outer out"),
    ]


def test_an_async_function_gets_aaround_in_place_of_around(use, simulation):
    use("Both")
    for function in (coroutine, plain):
        scheduler.enqueue(function)
        simulation.advance()
    assert seen == ["awaited", "call", "Both in", "call", "Both out"]


def test_a_swallowed_exception_is_a_success(use, run):
    use("Swallows")
    assert [(each.status, each.result) for each in run("fail")] == [("succeeded", None)]


def test_middleware_that_raises_fails_the_run_before_its_function(use, run):
    use("Outer", "Refuses")
    (failed,) = run()
    assert (failed.status, frames(failed)) == ("failed", ["around"])
    assert seen == ["Outer in", ("Outer", ValueError, True)]


def test_one_middleware_may_swallow_the_refusal_of_another(use, run):
    use("Swallows", "Refuses")
    assert ([each.status for each in run()], seen) == (["succeeded"], [])


def test_a_traceback_holds_only_the_function(use, run):
    use("Outer", "Inner")
    assert frames(*run("fail")) in (["plain"], ["coroutine", "plain"])


def test_middleware_may_raise_another_exception(use, run):
    use("Outer", "Translates")
    (failed,) = run("fail", retries=3)
    assert failed.reason == "No use."
    assert [name for name in frames(failed) if name != "coroutine"] == ["around", "plain", "around"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "message"), [("CapturesList", "must return a dict"), ("CapturesObject", "cannot be stored")]
)
def test_a_bad_capture_stores_nothing(use, db, way, name, message):
    use(name)
    with pytest.raises(InvalidTask, match=message):
        WAYS[way]()
    assert not PeriodicTask.objects.exists() and not TaskRun.objects.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("Missing", "cannot be used"), ("Empty", "no capture or around"), ("Undecorated", "@contextlib")],
)
def test_a_bad_entry_is_named(use, name, message):
    use(name)
    with pytest.raises(ImproperlyConfigured, match=f"{name}.*{message}"):
        load_middleware()
