"""The dispatch loop when the database refuses a value."""

from unittest.mock import patch

from django.db import DataError

from django_tickwheel.instants import SECOND
from tests.shop.tasks import work


def test_an_error_after_an_outcome_was_written_does_not_stop_the_node(db_rig):
    db_rig.expects_errors = True
    dispatcher = db_rig.start_node().engine.dispatcher
    db_rig.scheduler.add("one", work, interval="1s")
    db_rig.advance("1s")
    db_rig.scheduler.run_now("one")
    db_rig.poll_now()
    db_rig.clock.advance(SECOND // 2)
    dispatcher.step()
    assert db_rig.flush()
    with patch.object(db_rig.storage, "sync_clock", side_effect=DataError("It was refused.")):
        dispatcher.step()
    db_rig.advance("1s")
    assert [status for status, _ in db_rig.history("one")] == ["succeeded"] * 3
