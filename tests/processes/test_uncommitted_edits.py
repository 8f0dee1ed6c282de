"""An edit whose transaction stays open holds up neither a new node nor other tasks."""

from contextlib import contextmanager

import pytest

pytestmark = pytest.mark.slow

DECLARING = "ALSO_IMPORT = 'declared'"
DECLARED = "shop.declared.tick"


@contextmanager
def uncommitted(project, edit):
    project.call("(block := transaction.atomic()).__enter__()")
    try:
        project.call(edit)
        yield
    finally:
        project.call("transaction.set_rollback(True)")
        project.call("block.__exit__(None, None, None)")


def test_a_pause_of_a_declared_task(private_hazards):
    project = private_hazards
    project.add_canary()
    (old,) = project.nodes(DECLARING)
    project.started(DECLARED)
    assert old.stop() == 0

    with uncommitted(project, f"scheduler.pause({DECLARED!r})"):
        project.nodes(DECLARING)
        project.catches_up(seconds=0.5)

    project.catches_up(DECLARED)
    project.assert_each_instant_once()


@pytest.mark.parametrize("before", [None, 50])
def test_a_change_of_the_global_limit(private_hazards, before):
    project = private_hazards
    project.call(f"scheduler.set_max_concurrency({before})")
    project.add_canary()
    (old,) = project.nodes("")
    project.catches_up()

    try:
        with uncommitted(project, "scheduler.set_max_concurrency(60)"):
            project.catches_up(seconds=0.5)
            assert old.stop() == 0
            project.nodes("")
            project.catches_up()
        project.assert_each_instant_once()
    finally:
        project.call("scheduler.set_max_concurrency(None)")
