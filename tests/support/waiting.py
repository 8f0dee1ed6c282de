"""Waiting for what another thread or process does."""

import time


def wait_until(predicate, timeout=10.0, *, interval=0.02, explain=None):
    """Return the predicate's first true value, or fail. `explain()` adds text to the failure."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            detail = f"\n{explain()}" if explain else ""
            raise AssertionError(f"Still {value!r} after {timeout} s.{detail}")
        time.sleep(interval)
    return value
