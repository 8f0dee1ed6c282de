"""`on_excluded` through the engine, on both storages. The rig starts on Monday 1 March 2027 at noon."""

import pytest

from tests.shop.tasks import work

FOURTH = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYMINUTE=0;BYSECOND=0;BYSETPOS=4"
TENTH = {"cron": "0 9 10 * *"}
ONCE = {"at": "2027-03-10 09:00"}


def close(rig, *days):
    rig.scheduler.set_calendar("closed", dates=[f"2027-03-{day:02}" for day in days])


def add(rig, policy, trigger):
    rig.scheduler.add("task", work, timezone="UTC", exclude="closed", on_excluded=policy, **trigger)


def run_for(rig, days):
    """A node that is up only for a moment each noon keeps the test quick."""
    for _ in range(days):
        rig.advance("1d")
        node = rig.start_node()
        rig.advance("1s")
        rig.stop(node)


def days(calls):
    return [instant.day for _, instant, _ in calls]


def test_two_instants_that_land_together_run_once(rig, calls):
    close(rig, 2, 3)
    add(rig, "next", {"cron": "0 9 2,3,5 * *"})
    rig.start_node()
    rig.advance("4d")
    assert days(calls) == [4, 5]


@pytest.mark.parametrize(
    ("policy", "trigger", "closed", "edit_on", "then_closed", "ran_on"),
    [
        ("previous", TENTH, [10], 9, [], [9]),
        ("previous", ONCE, [10], 9, [], [9]),
        ("next", TENTH, [], 10, [10], [10]),
        ("next", ONCE, [10], 11, [10, 11], [11]),
        ("recount", {"rrule": FOURTH}, [], 4, [2], [4]),
        # The new place is already past, so it runs late.
        ("previous", TENTH, [], 9, [10], [9]),
        ("next", TENTH, [10], 10, [], [10]),
        ("recount", {"rrule": FOURTH}, [2], 4, [], [4]),
        # The run on the 9th was that day's own.
        ("previous", {"cron": "0 9 9,10 * *"}, [10], 9, [], [9, 10]),
        ("previous", {"cron": "0 9 9,10 * *"}, [], 9, [10], [9]),
    ],
)
def test_a_calendar_edit_neither_repeats_nor_loses_a_run(
    rig, calls, policy, trigger, closed, edit_on, then_closed, ran_on
):
    close(rig, *closed)
    add(rig, policy, trigger)
    run_for(rig, edit_on - 1)
    close(rig, *then_closed)
    close(rig, *then_closed, 25)
    run_for(rig, 3)
    assert days(calls) == ran_on


@pytest.mark.parametrize(
    "steps", ["pause edit resume", "edit pause resume", "pause edit edit resume", "edit edit"]
)
@pytest.mark.parametrize("edit", ["calendar", "task"])
def test_a_pause_does_not_bring_back_a_run_that_was_moved_forward(rig, calls, steps, edit):
    close(rig, 3)
    add(rig, "previous", {"cron": "0 9 3,5 * *"})
    run_for(rig, 1)
    for number, step in enumerate(steps.split()):
        if step != "edit":
            getattr(rig.scheduler, step)("task")
        elif edit == "calendar":
            close(rig, 20 + number)
        else:
            rig.scheduler.reset("task", work, timezone="UTC", cron="0 9 3,5 * *", jitter=f"{number + 1}s")
    run_for(rig, 3)
    assert days(calls) == [2, 5]


def test_only_the_run_that_was_moved_forward_is_left_out(rig, calls):
    close(rig, 3)
    add(rig, "previous", {"cron": "0 9 3,5 * *", "end_time": "2027-03-04 00:00"})
    run_for(rig, 1)
    for end in ("2027-03-04 00:00", "2027-03-31 00:00"):
        rig.scheduler.reset("task", work, timezone="UTC", cron="0 9 3,5 * *", end_time=end)
    run_for(rig, 3)
    assert days(calls) == [2, 5]


def test_a_new_trigger_is_not_held_back_by_a_run_that_was_moved_forward(rig, calls):
    close(rig, 3)
    add(rig, "previous", {"cron": "0 9 3 * *"})
    run_for(rig, 1)
    close(rig, 20)
    rig.scheduler.reset("task", work, timezone="UTC", cron="0 9 4 * *")
    run_for(rig, 2)
    assert days(calls) == [2, 4]


def test_dropping_the_calendar_does_not_repeat_a_moved_run(rig, calls):
    close(rig, 3)
    add(rig, "previous", {"cron": "0 9 3 * *"})
    run_for(rig, 1)
    rig.scheduler.reset("task", work, timezone="UTC", cron="0 9 3 * *")
    run_for(rig, 2)
    assert days(calls) == [2]


def test_backfill_finds_moved_instants(rig):
    rig.scheduler.set_calendar("closed", dates=["2027-02-26"])
    add(rig, "previous", {"cron": "0 9 LW * *"})
    found = rig.scheduler.backfill("task", "2027-02-20", "2027-02-28", force=True, dry_run=True)
    assert [instant.day for instant in found.instants] == [25]
