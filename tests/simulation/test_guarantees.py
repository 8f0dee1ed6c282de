"""Random histories, judged by the oracle.

A long search:    SIMULATION_SEEDS=0-2000 pytest tests/simulation
One seed again:   SIMULATION_SEEDS=417 pytest tests/simulation
"""

import logging
import os

import pytest

from django_tickwheel.engine.clock import substitute_clock
from django_tickwheel.engine.dispatch import bulk_recorder
from django_tickwheel.models import TaskRun
from tests.simulation.oracle import QUEUES
from tests.simulation.world import World

ACTIONS = 100


def seeds(usual):
    first, _, last = os.environ.get("SIMULATION_SEEDS", usual).partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.fixture(autouse=True)
def quiet_logs():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """Six tasks would never keep the bulk recorder busy."""
    monkeypatch.setattr(bulk_recorder, "LEAST_BATCH", 1)


@pytest.fixture(autouse=True)
def queues(settings):
    settings.TICKWHEEL = {"QUEUES": QUEUES}


def simulate(storage, seed):
    world = World(storage, seed)
    try:
        with substitute_clock(world.clock):
            world.live(ACTIONS)
            world.check_nothing_stuck(world.calm_down())
    finally:
        world.cluster.close()
    assert world.oracle.tally["starts"]
    return world


@pytest.mark.parametrize("seed", seeds("0-9"))
def test_one_node_in_memory(seed):
    simulate("memory", seed)


@pytest.mark.django_db
@pytest.mark.parametrize("seed", seeds("0-3"))
def test_three_nodes_on_a_database(seed):
    world = simulate("database", seed)

    # The oracle saw the writes go in. The table must agree, less what pruning may take.
    stored = dict(TaskRun.objects.values_list("id", "status"))
    rows, kept = world.oracle.rows, world.cluster.storage.config.keep_runs
    assert stored == {run_id: rows[run_id].status for run_id in stored}
    latest = {row.task_id: row.id for row in sorted(rows.values(), key=lambda row: row.id)}
    assert {latest[task.id] for task in world.tasks if task.id in latest} <= stored.keys()
    for run_id in rows.keys() - stored.keys():
        assert rows[run_id].status not in ("queued", "running")
        assert rows[run_id].instant < world.clock.now() - kept
