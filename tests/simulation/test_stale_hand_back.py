from contextlib import contextmanager

from django.db import OperationalError

from django_tickwheel.instants import MILLISECOND
from tests.shop.tasks import work


def test_a_hand_back_that_is_written_again_does_not_requeue_a_later_claim(db_rig, calls, monkeypatch):
    rig, storage = db_rig, db_rig.storage
    rig.expects_errors = True
    dispatching = storage.dispatching
    # Of the claim, of its hand-back, and of the second try at that.
    fates = ["slow commit", "ambiguous commit", "held row"]

    @contextmanager
    def troubled():
        fate = fates.pop(0) if fates else None
        with monkeypatch.context() as patch, dispatching():
            if fate == "held row":
                patch.setattr(storage.tasks, "try_lock", lambda *args: {})
            yield
        if fate == "slow commit":
            rig.clock.advance(200 * MILLISECOND)
        elif fate == "ambiguous commit":
            raise OperationalError

    storage.dispatching = troubled
    rig.start_node()
    rig.scheduler.add("once", work, at=rig.now, kwargs={"seconds": 1})
    rig.advance("3s")
    assert not fates
    assert len(calls) == 1
