"""Functions for the tests to schedule."""

from datetime import date
from decimal import Decimal

from django_tickwheel import GiveUp, RetryLater, current_run, register

# (key, scheduled_for, attempt) of every call of `work`, in order.
calls = []
# Keys for which `work` fails.
failing = set()


@register
def work(seconds: float = 0, fail: bool = False):
    """Notes the call. On the stepped rig, the run then stays under way for `seconds`."""
    run = current_run()
    calls.append((run.key, run.scheduled_for, run.attempt))
    if fail or run.key in failing:
        raise ValueError("It broke.")


@register(aliases=["tests.shop.old.send_report"])
def send_report(team: int, day: date | None = None, budget: Decimal = Decimal(0), dry_run: bool = False):
    """Mail a team its report."""
    print(f"Report for team {team}")
    return {"team": team, "day": repr(day), "budget": repr(budget), "dry_run": dry_run}


def unregistered():
    pass


@register(retries=2, priority=5)
def follow_script(*steps: str, seconds: float = 0):
    """Each attempt takes the next step, stores it as its checkpoint, and returns the one before."""
    run = current_run()
    step = steps[run.attempt - 1]
    run.checkpoint(step)
    if step == "fail":
        raise ValueError("It broke.")
    if step == "give up":
        raise GiveUp("The card was declined.")
    if step.startswith("later"):
        raise RetryLater(step.removeprefix("later") or None)
    return run.last_checkpoint
