import gc
import logging
import threading

import pytest
from django.db import connection

from django_tickwheel import signals
from django_tickwheel.engine.clock import substitute_clock
from tests.shop import tasks
from tests.support.rig import Rig
from tests.support.waiting import wait_until


def pytest_collection_finish():
    gc.freeze()  # Every full collection would otherwise walk all that has been imported.


def pytest_runtest_setup(item):
    if item.get_closest_marker("own_session") and connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS"):
        pytest.skip("a pooler shares the session")


@pytest.fixture(autouse=True)
def calls():
    """(key, scheduled_for, attempt) of each call of `tests.shop.tasks.work`."""
    tasks.calls.clear()
    tasks.failing.clear()
    return tasks.calls


@pytest.fixture(autouse=True)
def no_leaked_threads():
    before = set(threading.enumerate())
    yield

    def leaked():
        return [t.name for t in set(threading.enumerate()) - before if t.name.startswith("tickwheel")]

    wait_until(lambda: not leaked(), 10, explain=lambda: f"Leaked threads: {leaked()}")


def open_rig(storage, caplog):
    caplog.set_level(logging.DEBUG, "django_tickwheel")
    caplog.set_level(logging.WARNING, "django_tickwheel.audit")
    caplog.handler.setLevel(logging.DEBUG)
    rig = Rig(storage)
    rig.expects_errors = False
    with substitute_clock(rig.clock):
        yield rig
    rig.close()
    # The engine survives its own errors, so they would otherwise go unnoticed.
    swallowed = [r for r in caplog.get_records("call") if r.name == "django_tickwheel" and r.exc_info]
    assert rig.expects_errors or not swallowed, logging.Formatter().format(swallowed[0])


@pytest.fixture(params=[pytest.param("database", marks=pytest.mark.django_db), "memory"])
def rig(request, caplog):
    """Each storage in turn. For memory the database is off limits, so any query fails the test."""
    yield from open_rig(request.param, caplog)


@pytest.fixture
def db_rig(db, caplog):
    yield from open_rig("database", caplog)


@pytest.fixture
def events():
    """(signal name, details) of every signal sent."""
    names = {signal: name for name, signal in vars(signals).items() if isinstance(signal, signals.Signal)}
    sent = []

    def note(signal, sender, **details):
        sent.append((names[signal], details))

    for signal in names:
        signal.connect(note)
    yield sent
    for signal in names:
        signal.disconnect(note)
