import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_tickwheel.engine.dispatch.wheel import TimingWheel

spans = st.integers(0, 50) | st.integers(0, 5000) | st.integers(0, 10**12)
actions = st.lists(
    st.tuples(st.sampled_from(["add", "add", "add past", "cancel", "advance", "sleep"]), spans), max_size=60
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(1, 20), st.integers(2, 16), st.integers(0, 10**15), actions)
def test_it_agrees_with_a_sorted_list(tick, size, now, actions):
    wheel, timers, plain = TimingWheel(tick, size, now), {}, []

    def on_tick(deadline):
        return -(-deadline // tick) * tick

    for item, (action, span) in enumerate(actions):
        if action.startswith("add"):
            deadline = now + span if action == "add" else now - span
            timers[item] = wheel.add(deadline, item)
            plain = sorted([*plain, (deadline, item)])
        elif action == "cancel" and plain:
            wheel.cancel(timers[plain.pop(span % len(plain))[1]])
        elif action in ("advance", "sleep"):
            before, wake = now, wheel.next_wake()
            assert (wake is None) == (not plain)
            assert wake is None or wake <= max(now, on_tick(plain[0][0]))
            now = max(now, wake or now) if action == "sleep" else now + span
            due = {item: max(before // tick * tick, on_tick(at)) for at, item in plain if on_tick(at) <= now}
            fired = wheel.advance(now)
            assert sorted(fired) == sorted(due)
            assert [due[item] for item in fired] == sorted(due.values())
            plain = [(deadline, item) for deadline, item in plain if item not in due]


def test_a_far_timer_costs_one_wake_per_level():
    wheel, wakes, fired = TimingWheel(1, 10, 0), [], []
    wheel.add(345, "item")
    while (wake := wheel.next_wake()) is not None:
        wakes.append(wake)
        fired += wheel.advance(wake)
    assert (wakes, fired) == ([300, 340, 345], ["item"])


def test_cancelling_a_fired_timer_harms_no_other():
    wheel = TimingWheel(1, 4, 0)
    first = wheel.add(1, "first")
    assert wheel.advance(2) == ["first"]
    wheel.add(5, "second")
    wheel.cancel(first)
    assert wheel.advance(5) == ["second"]


@pytest.mark.parametrize(("tick", "size"), [(0, 8), (1, 1)])
def test_a_wheel_that_cannot_turn_is_refused(tick, size):
    with pytest.raises(ValueError, match="positive tick"):
        TimingWheel(tick, size, 0)
