"""Functions for the tests to schedule."""

from datetime import date
from decimal import Decimal

from django_tickwheel import current_run, register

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
