"""A steady load beside a forgotten transaction, which keeps the database from clearing dead rows away."""

import time
from contextlib import closing, contextmanager

from benchmarks.bench import SERVERS, say
from benchmarks.load import off_the_grid, summarise
from benchmarks.processes import cpu_seconds
from benchmarks.scenarios import scenario
from benchmarks.table import Row
from tests.support.databases import connect

LOAD = 500
WARM_UP = 3
OPENING = {
    "postgres": ["BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT txid_current()"],
    "mariadb": ["START TRANSACTION WITH CONSISTENT SNAPSHOT"],
    # SQLite has one writer, so this transaction only reads.
    "sqlite": ["BEGIN", "SELECT count(*) FROM auth_user"],
}
HOLDING = """
    SELECT count(*) FROM pg_stat_activity
    WHERE pid = {pid} AND backend_xid IS NOT NULL AND backend_xmin IS NOT NULL
"""


@contextmanager
def transaction_left_open(project):
    with closing(connect(project.database_url)) as connection, closing(connection.cursor()) as cursor:
        for statement in OPENING[project.database]:
            cursor.execute(statement)
        yield
        if project.database == "postgres":
            holding = project.sql(HOLDING.format(pid=connection.info.backend_pid))
            assert holding == [(1,)], "The transaction no longer holds its snapshot and its id."


def observe(project, pid, seconds):
    """The percentage of a core that `pid` and its descendants take, and the runs of those seconds."""
    opens, used = off_the_grid(time.time()), cpu_seconds(pid)
    time.sleep(seconds)
    cpu = (cpu_seconds(pid) - used) / seconds * 100
    result = summarise(project.starts_after(opens + seconds + 1), LOAD, opens, seconds)
    say(f"  CPU {cpu:.1f}%, {result}")
    return cpu, result


@scenario("targets", "postgres", name="open-transaction")
def open_transaction(bench, database):
    """500 runs a second beside a transaction open for 5 minutes, against the time before it opened."""
    seconds = bench.seconds(300)
    window = min(30, max(1, seconds // 2))
    with bench.project(database) as project:
        project.call("add_repeating", count=LOAD, work="instant")
        with project.serving() as node:
            # SQLite works inside the node.
            whose, pid = "the node's", node.pid
            if database in SERVERS:
                whose, pid = "the database's", bench.server(database).process.pid
            project.wait_for_starts(1)
            time.sleep(WARM_UP)
            # The control comes first: side by side, the other load would make it late too.
            control_cpu, control = observe(project, pid, min(window, 10))
            with transaction_left_open(project):
                time.sleep(seconds - window)
                cpu, result = observe(project, pid, window)
    work = f"{LOAD} runs/s, the last {window} s of a transaction open for {seconds} s"
    missed = f"{result.missed:,} missed; {control.missed:,} with none"
    yield Row(f"{work}: {whose} CPU", "% of a core", cpu, "with none", control_cpu, 0.5)
    yield Row(
        f"{work}: p99 lateness", "ms", result.p99 * 1000, "with none", control.p99 * 1000, 0.5, note=missed
    )
