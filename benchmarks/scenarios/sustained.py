"""Runs a second. Ours is the highest load held with none missed; a peer's is the most that it started."""

from benchmarks.contenders import APSCHEDULER, CELERY_BEAT, DJANGO_APSCHEDULER, TICKWHEEL
from benchmarks.load import Workload, best_rate, highest_held
from benchmarks.scenarios import scenario
from benchmarks.table import Row


def our_rate(bench, database, workload, guess, trials):
    return bench.measure(TICKWHEEL, database, highest_held, bench, workload, guess, trials) or (None, "")


def compare(bench, database, work, workload, guess, peers):
    """`peers` holds (contender, a load a little beyond it, target ratio)."""
    ours, note = our_rate(bench, database, workload, guess, trials=5)
    for index, (peer, load, times) in enumerate(peers):
        theirs = bench.measure(peer, database, best_rate, bench, workload, load)
        if index == 0 or theirs is not None:
            yield Row(work, "runs/s", ours, peer.name, theirs, times, note="" if index else note)


@scenario("table", "postgres", "sqlite")
def sustained(bench, database):
    """One-second tasks that do nothing."""
    peers = [(DJANGO_APSCHEDULER, 700, 25), (CELERY_BEAT, 700, None), (APSCHEDULER, 2500, None)]
    yield from compare(bench, database, "Sustained 1 s tasks", Workload(), 12_000, peers)


@scenario("table", "postgres", "sqlite")
def orm(bench, database):
    """One-second tasks that each make one ORM query."""
    peers = [(DJANGO_APSCHEDULER, 600, 5)]
    yield from compare(bench, database, "1 s tasks, one ORM query each", Workload("query"), 2000, peers)


@scenario("table", "postgres", "sqlite")
def cron(bench, database):
    """Every-second cron tasks in five time zones."""
    # Cron cannot spread phases: all are due on the second, and must start before the next one.
    workload = Workload(options={"cron": True}, allowed_lateness=1)
    work = "Every-second cron tasks in five zones, p99 under 1 s"
    yield from compare(bench, database, work, workload, 8000, [(DJANGO_APSCHEDULER, 700, 15)])


@scenario("table", "memory")
def memory(bench, database):
    """One-second tasks on memory storage."""
    yield from compare(bench, database, "Sustained 1 s tasks", Workload(), 40_000, [(APSCHEDULER, 24_000, 3)])


def wide(name, work, workload, guess, database="postgres"):
    @scenario("wide", database, name=name, summary=f"{work}.")
    def measure(bench, database):
        ours, note = our_rate(bench, database, workload, guess, trials=3)
        yield Row(work, "runs/s", ours, note=note)


wide("coroutines", "1 s coroutines", Workload("coroutine"), 8000)
wide("isolated", "1 s isolated tasks", Workload(options={"isolated": True}, warm_up=10), 2000)
wide("mixed", "1 s tasks, 100 of which take 50 ms", Workload(options={"slow_tasks": 100}), 8000)
wide("failing", "1 s tasks that all fail", Workload("failing"), 1500)
wide("printing", "1 s tasks that print a line", Workload("printing"), 6000)
wide(
    "jitter",
    "1 s tasks with 500 ms of jitter, p99 under 750 ms",
    Workload(options={"jitter": "500ms"}, allowed_lateness=0.75),
    8000,
)
wide("global-limit", "1 s tasks under a global limit of 10", Workload(options={"limit": 10}), 2000)
wide("two-nodes", "1 s tasks on two nodes", Workload(nodes=2), 8000)
wide("three-nodes", "1 s tasks on three nodes", Workload(nodes=3), 8000)
wide("mariadb", "Sustained 1 s tasks", Workload(), 5000, database="mariadb")
