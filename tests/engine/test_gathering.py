"""Quick runs that others wait for are recorded together, and a slow one holds nothing up for long."""

from contextlib import contextmanager
from itertools import pairwise

import pytest

from django_tickwheel.conf import get_config
from django_tickwheel.instants import MILLISECOND
from tests.shop.tasks import work

LIMIT = 4
TRANSACTION = 2 * MILLISECOND


@pytest.fixture
def commits(rig, settings, monkeypatch):
    """A node whose transactions take a while. This lists when each one ended."""
    settings.TICKWHEEL = {**getattr(settings, "TICKWHEEL", {}), "QUEUES": {"limited": {"limit": LIMIT}}}
    rig.configure(queues=get_config().queues)
    dispatching, commits = rig.storage.dispatching, []

    @contextmanager
    def slowly():
        with dispatching():
            yield
        rig.clock.advance(TRANSACTION)
        commits.append(rig.clock.now())

    rig.start_node()
    monkeypatch.setattr(rig.storage, "dispatching", slowly)
    return commits


def enqueue(rig, seconds):
    rig.scheduler.enqueue_many(
        {"function": work, "kwargs": {"seconds": s}, "queue": "limited"} for s in seconds
    )


def test_runs_that_end_a_moment_apart_share_a_commit(rig, commits):
    enqueue(rig, [0.0001, 0.0002, 0.0003, 0.0004] * 100)
    rig.advance("2s")
    assert len(rig.runs(status="succeeded")) == 400
    assert len(commits) < 400 / LIMIT * 1.2


def test_a_run_that_takes_long_for_once_delays_the_others_by_one_transaction(rig, commits):
    enqueue(rig, [0.0001] * 200 + [60] + [0.0001] * 40)
    rig.advance("2s")
    assert len(rig.runs(status="succeeded")) == 240
    gaps = [later - earlier for earlier, later in pairwise(commits)]
    assert sorted(gaps[-20:])[-2:] == [TRANSACTION + 100, 2 * TRANSACTION]
