"""Engines that run the task at once or keep no outcome, on a node in this process."""

from importlib import import_module

import pytest
from celery import Celery, _state
from celery.result import EagerResult

from django_tickwheel import InvalidTask, Scheduler, register
from django_tickwheel.functions.discovery import add_listed
from tests.handoff.in_process import PACKAGE, PAST, celery_task, divide, gate
from tests.shop.tasks import work
from tests.support.waiting import wait_until


@pytest.fixture
def django_task(settings, monkeypatch):
    def make(backend):
        settings.TASKS = {"default": {"BACKEND": backend}}
        task = register(import_module(PACKAGE).task(divide))
        monkeypatch.setattr("tests.handoff.in_process.divide", task)  # as the decorator would leave it
        return task

    return make


class Keeping(import_module(f"{PACKAGE}.backends.dummy").DummyBackend):
    """A backend of someone else's, which gives results one by one."""

    supports_get_result = True
    shared_results = []

    def __init__(self, alias, params):
        super().__init__(alias, params)
        self.results = self.shared_results


@pytest.mark.parametrize("engine", ["celery", "tasks"])
def test_an_eager_engine_blocks_only_its_own_thread(node, django_task, engine):
    if engine == "celery":
        task = celery_task(task_always_eager=True, task_eager_propagates=True)
    else:
        task = django_task(f"{PACKAGE}.backends.immediate.ImmediateBackend")
    node.add("slow", task, args=[2, True], at=PAST)
    node.add("failing", task, args=[0], at=PAST)
    node.add("local", work, at=PAST)
    assert node.outcome("local").status == "succeeded"
    assert node.outcome("failing").status == "failed"
    assert "ZeroDivisionError" in node.outcome("failing").error
    assert "slow" not in node.ended
    gate.set()
    assert (node.outcome("slow").status, node.outcome("slow").outcome.result) == ("succeeded", "3")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({}, "no result backend"),
        ({"result_backend": "rpc://"}, "cannot be read"),
        ({"result_backend": "cache+memory://"}, "cannot be read"),
        ({"result_backend": "cache+memory://", "task_ignore_result": True}, "ignore its result"),
    ],
)
def test_an_unreadable_celery_outcome_is_sent(node, config, reason):
    node.add("a", celery_task(**config), args=[1], at=PAST)
    run = node.outcome("a")
    assert (run.status, len(run.remote_id)) == ("sent", 36)
    assert reason in run.reason


def test_another_result_backend_is_asked_one_by_one(node, tmp_path):
    task = celery_task(result_backend=f"file://{tmp_path}")
    node.add("a", task, args=[1], at=PAST, routing={"queue": tmp_path.name})
    with task.app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        message = queue.get(timeout=30)
    task.backend.mark_as_done(message.headers["id"], {"rows": 3})
    assert (node.outcome("a").status, node.outcome("a").outcome.result) == ("succeeded", '{"rows": 3}')


def test_a_result_that_cannot_be_decoded_is_sent(node, tmp_path):
    task = celery_task(result_backend=f"file://{tmp_path}")
    node.add("a", task, args=[1], at=PAST, routing={"queue": tmp_path.name})
    with task.app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        task.backend.set(task.backend.get_key_for_task(queue.get(timeout=30).headers["id"]), "not JSON")
    assert (node.outcome("a").status, "cannot be decoded" in node.outcome("a").reason) == ("sent", True)


def test_a_failure_that_holds_no_exception_is_a_failure(node, tmp_path):
    task = celery_task(result_backend=f"file://{tmp_path}")
    node.add("a", task, args=[1], at=PAST, routing={"queue": tmp_path.name})
    with task.app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        task.update_state(queue.get(timeout=30).headers["id"], "FAILURE", {"why": "No stock."})
    assert node.outcome("a").status == "failed"


def test_a_message_that_the_task_class_drops_is_not_awaited(node, tmp_path, monkeypatch):
    task = celery_task(result_backend=f"file://{tmp_path}")
    monkeypatch.setattr(task.__class__, "apply_async", lambda *_, **__: EagerResult(None, None, "REJECTED"))
    node.add("a", task, args=[1], at=PAST)
    assert (node.outcome("a").status, node.outcome("a").reason) == ("sent", "Celery reports it as rejected.")


def test_a_burst_is_sent_once_each(node, tmp_path):
    task = celery_task(task_default_queue=tmp_path.name, result_backend=f"file://{tmp_path}")
    node.add_many({"key": f"k{n}", "function": task, "args": [n], "at": PAST} for n in range(300))
    with task.app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        assert sorted(queue.get(timeout=30).payload[0][0] for _ in range(300)) == list(range(300))
        assert (node.stats().instances, node.stats().queued, queue.qsize()) == (300, 0, 0)


def test_a_django_backend_without_results_is_sent(node, django_task):
    node.add("a", django_task(f"{PACKAGE}.backends.dummy.DummyBackend"), args=[1], at=PAST)
    assert node.outcome("a").status == "sent"


def test_another_django_backend_is_followed(node, django_task):
    node.add("a", django_task(f"{__name__}.Keeping"), args=[1], at=PAST)
    result = wait_until(lambda: Keeping.shared_results, 30)[0]
    object.__setattr__(result, "_return_value", 6)
    object.__setattr__(result, "status", type(result.status).SUCCESSFUL)
    assert (node.outcome("a").status, node.outcome("a").outcome.result) == ("succeeded", "6")


def test_an_outcome_that_cannot_be_recorded_loses_only_its_own_run(node, django_task, monkeypatch):
    monkeypatch.setattr(Keeping, "shared_results", [])
    task = django_task(f"{__name__}.Keeping")
    for key, finished_at, status in [("odd", "yesterday", "lost"), ("sound", None, "succeeded")]:
        node.add(key, task, args=[1], at=PAST)
        wait_until(lambda: Keeping.shared_results, 30)
        result = Keeping.shared_results[0]
        object.__setattr__(result, "finished_at", finished_at)
        object.__setattr__(result, "status", type(result.status).SUCCESSFUL)
        assert node.outcome(key).status == status
        Keeping.shared_results.clear()


def test_what_cannot_be_sent_fails_with_the_cause(node):
    node.add("a", celery_task(), args=[1], at=PAST, routing={"serializer": "morse"})
    assert node.outcome("a").status == "failed"
    assert "morse" in node.outcome("a").reason


@pytest.mark.parametrize(
    ("engine", "routing", "message"),
    [
        ("celery", {"qeue": "a"}, "Did you mean queue?"),
        ("celery", {"retry": True}, "no routing option 'retry'"),
        ("celery", {"queue": 7}, "queue: Give text"),
        ("celery", {"queue": "a", "queue_name": "b"}, "given twice"),
        ("celery", {"headers": {"id": "x"}}, "Celery's own"),
        ("celery", {"give_up_after": "5:00"}, "give_up_after: "),
        ("tasks", {"countdown": 5}, "no routing option 'countdown'"),
        ("tasks", {"queue": "unknown"}, "'unknown' is not valid"),
        ("tasks", {"backend": "unknown"}, "'unknown'"),
    ],
)
def test_bad_routing_is_refused(django_task, engine, routing, message):
    backend = f"{PACKAGE}.backends.dummy.DummyBackend"
    task = celery_task() if engine == "celery" else django_task(backend)
    with pytest.raises(InvalidTask) as refusal:
        Scheduler("memory").add("a", task, args=[1], interval="1h", routing=routing)
    assert message in refusal.value.message_dict["routing"][0]


def test_a_task_listed_by_name_is_sent_as_beat_would_send_it(node, tmp_path, monkeypatch):
    app = celery_task(result_backend=f"file://{tmp_path}", task_routes={"billing.*": tmp_path.name}).app
    monkeypatch.setattr(_state, "default_app", app)
    add_listed(" Celery: billing.close_day")
    node.add("a", "celery:billing.close_day", args=[7], kwargs={"dry": True}, at=PAST)
    assert node.outcome("a").status == "sent"
    with app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        message = queue.get(timeout=30)
    assert (message.headers["task"], message.payload[:2]) == ("billing.close_day", [[7], {"dry": True}])
    assert not message.headers["ignore_result"]


def test_nothing_goes_to_celerys_default_broker_for_want_of_an_app(node, monkeypatch):
    stand_in = Celery("default", set_as_current=False, fixups=[])
    monkeypatch.setattr(stand_in, "connection_for_write", lambda: pytest.fail("It tried to connect."))
    node.add("a", register(stand_in.task(divide, shared=False)), args=[1], at=PAST)
    assert "does not load your Celery app" in node.outcome("a").reason


def test_a_traceback_that_is_not_text_does_not_end_the_following(node, tmp_path):
    task = celery_task(result_backend=f"file://{tmp_path}")
    node.add("a", task, args=[1], at=PAST, routing={"queue": tmp_path.name})
    with task.app.connection_for_read() as connection, connection.SimpleQueue(tmp_path.name) as queue:
        task.update_state(queue.get(timeout=30).headers["id"], "FAILURE", OSError(), traceback=["Line 1"])
    assert (node.outcome("a").status, "Line 1" in node.outcome("a").error) == ("failed", True)
