"""Jobs: what they cost to enqueue, how soon they start, and how many a node gets through."""

import time
from operator import attrgetter
from statistics import median

from benchmarks.contenders import CORES, OX, PGQUEUER, POLLING_MS, PROCRASTINATE, TASKS_DB, TICKWHEEL
from benchmarks.draining import beside_peers, jobs_rate
from benchmarks.load import percentile
from benchmarks.processes import megabytes
from benchmarks.scenarios import scenario
from benchmarks.scenarios.timeliness import until_the_last_starts
from benchmarks.table import Row, against
from tests.support.waiting import wait_until


def pick_up_times(project, count):
    """Milliseconds from each call of `enqueue` to its function. The caller's first only warms it up."""
    for file in project.note_files("pickups"):
        file.unlink()
    project.call("enqueue_now", count=1 + count)
    wait_until(lambda: project.count_starts("pickups") > count, 60, explain=project.serving_now[0].output)
    return [start.lateness * 1000 for start in sorted(project.starts("pickups"), key=attrgetter("due"))[1:]]


def median_pick_up(project, count):
    with project.serving():
        pick_up_times(project, 0)  # This waits until it serves.
        return median(pick_up_times(project, count))


@scenario("targets", "postgres")
def wake(bench, database):
    """From `enqueue` until the job starts in another process."""

    def measure(contender, count):
        return bench.measure(contender, database, median_pick_up, 5 if bench.options.quick else count)

    peers = [
        (PROCRASTINATE.name, measure(PROCRASTINATE, 31), 1.5),
        (PGQUEUER.name, measure(PGQUEUER, 31), None),
    ]
    peers += [
        (f"{peer.name}, polling every {POLLING_MS} ms", measure(peer, 15), None) for peer in (OX, TASKS_DB)
    ]
    work = "`enqueue` until it starts in another process (median)"
    yield from against(work, "ms", measure(TICKWHEEL, 31), peers)


@scenario("targets", "postgres")
def enqueue(bench, database):
    """`enqueue` one by one, each committed, and 10,000 in one call."""
    single, many = bench.size(400), bench.size(10_000)

    def rates(contender, rounds):
        def measure(project):
            return project.call("enqueue_rates", single=single, many=many, rounds=rounds)

        return bench.measure(contender, database, measure) or (None, None)

    ours, ox, tasks_db = rates(TICKWHEEL, 3), rates(OX, 3), rates(TASKS_DB, 1)
    peers = [(OX.name, ox[0], 2), (TASKS_DB.name, tasks_db[0], None)]
    yield from against("`enqueue` one by one", "jobs/s", ours[0], peers)
    peers = [(OX.name, ox[1], 4), (f"{TASKS_DB.name}, in one transaction", tasks_db[1], None)]
    yield from against(f"`enqueue_many` of {many:,}", "jobs/s", ours[1], peers)


@scenario("targets", "postgres")
def burst(bench, database):
    """10,000 jobs due at one instant."""
    count = bench.size(10_000)

    def measure(contender, nodes=1):
        return bench.measure(contender, database, until_the_last_starts, count, "enqueue_burst", nodes)

    ours = measure(TICKWHEEL)
    theirs, nodes = min((measure(PGQUEUER, nodes), nodes) for nodes in {1, CORES})
    peer = f"{PGQUEUER.name}, {'one process' if nodes == 1 else 'a process a core'}"
    yield Row(f"{count:,} jobs due at one instant, until the last starts", "s", ours, peer, theirs, 2)


@scenario("targets", "postgres", name="empty-jobs")
def empty_jobs(bench, database):
    """A backlog of jobs that do nothing."""
    ours = jobs_rate(bench, database, 100_000)
    yield from list(beside_peers(bench, database, "Empty jobs", ours)) or [Row("Empty jobs", "runs/s", ours)]


@scenario("real", "postgres", name="full-queue")
def full_queue(bench, database):
    """Pick-up and memory with 1,000,000 jobs waiting in another queue, which is at its limit."""
    waiting, samples = bench.size(1_000_000), bench.size(200)
    settings = "TICKWHEEL = {'QUEUES': {'full': {'limit': 5}}}"
    with bench.project(database, settings=settings) as project, project.serving() as node:
        project.call("enqueue_together", count=5, work="hold", queue="full")
        project.wait_for_starts(5)
        before, small = pick_up_times(project, samples), megabytes(node.pid)
        project.call("enqueue_together", count=waiting, work="hold", queue="full")
        # This outlasts OVERDUE_AFTER, so the node's upkeep also meets the backlog.
        after, sizes, until = [], [], time.monotonic() + bench.seconds(70)
        while time.monotonic() < until:
            after += pick_up_times(project, max(1, samples // 4))
            sizes.append(megabytes(node.pid))
        assert len(project.starts()) == 5, "The full queue let another job start."
    work = f"With {waiting:,} jobs in a full queue"
    for name, share in [("median", 0.5), ("p99", 0.99)]:
        yield Row(
            f"{work}: pick-up, {name}", "ms", percentile(after, share), "with none", percentile(before, share)
        )
    yield Row(f"{work}: the node's most memory", "MB", max(sizes), "with none", small, times=0.9)
