import json
import traceback
from contextlib import suppress
from datetime import date
from importlib import import_module

import pytest
from django.utils import timezone

from django_tickwheel import GiveUp, RetryLater, register, scheduler
from django_tickwheel.backend import Backend, RunCancelled, UnstorableResult, result_id
from django_tickwheel.models import TaskRun


def plain(): ...


def test_a_result_follows_its_attempts(depot, jobs, simulate):
    depot.configure(OPTIONS={"retries": 1, "retry_delay": "1m"})
    jobs.errors += [KeyError("first"), RetryLater("1h")]
    with simulate() as simulation:
        began, result = timezone.now(), jobs.flaky.enqueue(note="done")
        assert (result.status, result.attempts, result.enqueued_at) == ("READY", 0, began)
        for span, attempts in (("1s", 1), ("2m", 2)):
            simulation.advance(span)
            result.refresh()
            assert (result.status, result.attempts, result.finished_at) == ("READY", attempts, None)
        (last,) = simulation.advance("1h")
        result.refresh()
        assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", "done", 3)
        assert began == result.started_at < result.last_attempted_at == result.finished_at
        assert set(result.worker_ids) == set(scheduler.storage.nodes.heartbeats())
        (error,) = result.errors
        assert (error.exception_class, error.traceback.splitlines()[-1]) == (KeyError, "KeyError: 'first'")
        assert jobs.calls == [(1, result.id, 0), (2, result.id, 1), (3, result.id, 1)]
        with pytest.raises(depot.exceptions.TaskResultDoesNotExist):
            depot.backend.get_result(result_id(last.id))


def chained():
    try:
        try:
            raise KeyError("cause")
        except KeyError as cause:
            raise json.JSONDecodeError("effect", "", 0) from cause
    except ValueError as error:
        return error


def test_the_class_of_an_error_is_the_one_that_was_raised(jobs, simulate):
    errors = [
        chained(),
        OSError("The program said:\n" + "".join(traceback.format_exception(chained()))),
        ExceptionGroup("several", [chained(), OSError()]),
        SyntaxError("bad", ("file.py", 1, 1, "x ===")),
        ValueError("long\n" * 50_000),
        GiveUp(),
        SystemExit(3),
    ]
    jobs.errors += errors
    with simulate() as simulation:
        ids = [jobs.flaky.enqueue().id for _ in errors]
        simulation.advance()
        results = [jobs.flaky.get_result(each) for each in ids]
    assert {result.status for result in results} == {"FAILED"}
    assert [result.errors[0].exception_class for result in results] == list(map(type, errors))


def test_a_return_value_comes_back_whole_or_the_task_fails(depot, jobs, simulate):
    depot.configure(OPTIONS={"retries": 3, "retry_delay": 0})
    with simulate() as simulation:

        def returning(value):
            jobs.calls.append(value)
            result = jobs.give.enqueue()
            simulation.advance()
            result.refresh()
            return result

        for value in (None, False, 0, "", "1", "null", 2**70, 0.1, "é" * 30_000, {"a": [None, "🙂"]}):
            returned = returning(value).return_value
            assert (type(returned), returned) == (type(value), value)
        for value in ("x" * 70_000, list(range(20_000)), "a\0", ["\ud800"], float("inf"), date.min, {1}):
            result = returning(value)
            assert (result.status, result.attempts) == ("FAILED", 1)
            assert result.errors[0].exception_class is UnstorableResult


def test_a_cancelled_task_has_failed(jobs, simulate):
    with simulate():
        result = jobs.echo.enqueue(1)
        scheduler.cancel(result.id)
        result.refresh()
    assert (result.status, result.attempts, result.errors[0].exception_class) == ("FAILED", 0, RunCancelled)


def test_ids_that_are_not_this_tasks(depot, jobs, simulate):
    with simulate():
        job = scheduler.enqueue(register(plain))
        for unknown in ("", "abc", "-1", "9" * 30, result_id(987654), result_id(job.id)):
            with pytest.raises(depot.exceptions.TaskResultDoesNotExist):
                depot.backend.get_result(unknown)
        with pytest.raises(depot.exceptions.TaskResultMismatch):
            jobs.mail.get_result(jobs.echo.enqueue().id)


@pytest.mark.parametrize("storage", ["database"], indirect=True)
@pytest.mark.django_db
def test_a_result_outlives_its_first_attempt_and_its_queue(depot, jobs, simulate):
    depot.configure(OPTIONS={"retries": 1, "retry_delay": 0})
    jobs.errors.append(OSError())
    with simulate() as simulation:
        result = jobs.flaky.using(queue_name="mail").enqueue(note="kept")
        simulation.advance()
    TaskRun.objects.filter(id=result.id.partition("-")[0]).delete()
    depot.configure(QUEUES=["default"])
    stored = jobs.flaky.get_result(result.id)
    assert (stored.id, stored.return_value, stored.attempts) == (result.id, "kept", 2)
    assert stored.task.queue_name == "mail"


class Owners:
    """Middleware that keeps callers apart as tenants are. A caller with no name reaches everything."""

    caller = None

    def capture(self):
        return {"owner": self.caller} if self.caller else {}

    def may_reach(self, meta):
        return not self.caller or meta.get("owner", self.caller) == self.caller


def test_another_tenants_result_does_not_exist(depot, jobs, simulate, settings, monkeypatch):
    settings.TICKWHEEL = {**settings.TICKWHEEL, "MIDDLEWARE": [f"{__name__}.Owners"]}
    depot.configure(OPTIONS={"retries": 1, "retry_delay": 0})
    jobs.errors.append(OSError())

    def seen_by(caller, ids):
        monkeypatch.setattr(Owners, "caller", caller)
        seen = []
        for each in ids:
            with suppress(depot.exceptions.TaskResultDoesNotExist):
                seen.append(depot.backend.get_result(each).return_value)
        return seen

    with simulate() as simulation:
        ids = [jobs.echo.enqueue(1).id]
        monkeypatch.setattr(Owners, "caller", "north")
        scheduler.add("north", register(jobs.echo), args=[3], interval="1h")
        ids += [jobs.flaky.enqueue(note=2).id, result_id(scheduler.run_now("north").id)]
        simulation.advance()
        assert seen_by("south", ids) == [1]
        assert seen_by("north", ids) == seen_by(None, ids) == [1, 2, 3]
        scheduler.remove("north")
        assert seen_by("south", ids) == [1]
        assert seen_by(None, ids) == ([1, 2, 3] if scheduler.mode == "database" else [1, 2])


def test_signals(depot, jobs, simulate):
    depot.configure(OPTIONS={"retries": 1, "retry_delay": 0})
    signals, seen = depot.signals, []
    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def note(signal, sender, task_result, **kwargs):
        seen.append((names[signal], task_result.status, len(task_result.errors), sender, task_result.id))
        if signal is not signals.task_enqueued:
            raise RuntimeError("A receiver's fault is not the task's.")

    for signal in names:
        signal.connect(note)
    jobs.errors.append(OSError())
    try:
        with simulate() as simulation:
            result = jobs.flaky.enqueue()
            assert [run.status for run in simulation.advance()] == ["failed", "succeeded"]
    finally:
        for signal in names:
            signal.disconnect(note)
    assert [each[:3] for each in seen] == [
        ("enqueued", "READY", 0),
        ("started", "RUNNING", 0),
        ("finished", "FAILED", 1),
        ("started", "RUNNING", 1),
        ("finished", "SUCCESSFUL", 1),
    ]
    assert {each[3:] for each in seen} == {(Backend, result.id)}


@pytest.mark.django_db
def test_one_id_does_not_lead_to_another(depot, jobs, settings):
    mine, theirs = jobs.echo.enqueue().id, jobs.echo.enqueue().id
    number, signature = theirs.partition("-")[0], mine.partition("-")[2]
    for guess in (number, int(number), f"{number}-{signature}"):
        with pytest.raises(import_module(f"{depot.package}.exceptions").TaskResultDoesNotExist):
            depot.backend.get_result(guess)
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "rotated", [settings.SECRET_KEY]
    assert depot.backend.get_result(f" {mine.upper()} ").status == "READY"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_packages_own_log_of_a_failure_shows_no_secret(depot, simulate, caplog, kind):
    source = f"@task\n{kind} sync(api_token, quote): raise ValueError('Refused ' + api_token * quote)"
    sync = depot.load("depot.crm", source).sync
    with simulate() as simulation:
        results = [sync.enqueue("hunter-22", quote) for quote in (True, False)]
        simulation.advance()
        results[0].refresh()
    masked, plain = (r.exc_info[1] for r in caplog.records if r.name == depot.package and r.exc_info)
    assert "ValueError: Refused ********" in str(masked)
    assert "hunter-22" not in caplog.text
    assert (type(plain), results[0].errors[0].exception_class) == (ValueError, ValueError)
