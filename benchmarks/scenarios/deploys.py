"""The how-tos' examples at full size, on two nodes, through rolling deploys. A wrong count fails them."""

from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

from benchmarks.scenarios import scenario
from benchmarks.table import Row
from tests.processes.saas import FREEZES, bill, open_saas, write_statements
from tests.support.databases import scratch_database


@contextmanager
def open_on(bench, database, **tickwheel):
    if database != "postgres":
        raise ValueError("This scenario runs only on PostgreSQL.")
    with scratch_database(bench.server(database).url) as url, open_saas(url, **tickwheel) as saas:
        yield saas


@scenario("real", "postgres")
def billing(bench, database):
    """2,000 charges under a limit of 5 through three deploys, beside 10-second polls."""
    customers = bench.size(2000)
    with open_on(bench, database) as saas:
        # Twenty polls are out of step with one another, so that one falls due in every half second.
        seen = bill(saas, customers, pace=1 if bench.options.quick else 0.15, poll_every=10, polls=20)
    assert seen.charged == list(range(1, customers + 1)), "A customer was charged twice, or not at all."
    assert seen.left_after_deploys, "The billing was over before the last deploy."
    dues = sorted((poll.key, poll.due) for poll in seen.polls)
    assert all(a[0] != b[0] or round(b[1] - a[1]) == 10 for a, b in pairwise(dues)), "A poll was left out."
    work = f"Billing {customers:,} customers through three deploys"
    yield Row(
        f"{work}: most at once", "runs", seen.at_once, under=6, note=f"each once, in {seen.seconds:.0f} s"
    )
    latest = max(poll.began - poll.due for poll in seen.polls)
    yield Row(f"{work}: latest 10 s poll", "ms", latest * 1000, under=1000, note=f"of {len(seen.polls)}")


@scenario("real", "postgres", name="long-job")
def long_job(bench, database):
    """A job of 20,000 items through three deploys and three freezes, and one that ignores `stopping`."""
    items = max(2000, bench.size(20_000))
    # The full size keeps the default LOST_AFTER and SHUTDOWN_GRACE.
    tickwheel = {"LOST_AFTER": 2, "SHUTDOWN_GRACE": 1} if bench.options.quick else {}
    for function, freezes, title in [
        ("write_statements", FREEZES, "three deploys and three freezes"),
        ("write_statements_heedlessly", (), "three deploys that cut it off"),
    ]:
        with open_on(bench, database, **tickwheel) as saas:
            pauses = write_statements(saas, items, function, pace=0.02, batch_size=20, freezes=freezes)
            written, statuses = [customer for customer, _ in saas.statements()], saas.job_statuses()
        assert written == list(range(1, items + 1)), "An item was done twice, or not at all."
        note = ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())
        yield Row(f"{items:,} items, each once, through {title}", "attempts", len(statuses), note=note)
        for where, seconds in pauses.items():
            yield Row(f"A long job goes on elsewhere after a freeze {where}", "s", seconds)
