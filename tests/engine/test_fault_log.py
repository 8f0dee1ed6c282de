import logging

from django_tickwheel.engine.clock import SettableClock
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.instants import SECOND


def test_a_lasting_fault_is_logged_again_ever_more_rarely_and_so_is_its_end(caplog):
    clock, logged_at = SettableClock(0), []
    faults = FaultLog(clock, "It is down", "It is up.")
    with caplog.at_level(logging.WARNING, "django_tickwheel"):
        for second in range(1200):
            faults.failed("No answer.")
            logged_at += [second] * (len(caplog.records) - len(logged_at))
            clock.advance(SECOND)
        faults.succeeded()
        faults.failed("One dropped connection is routine.")
        faults.succeeded()
    assert logged_at == [1, 16, 32, 64, 128, 256, 512, 812, 1112]
    assert caplog.messages[-2:] == ["It is down (for 1112 s now): No answer.", "It is up."]
