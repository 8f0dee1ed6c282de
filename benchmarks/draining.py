"""How fast a backlog of jobs is worked off."""

import time

from benchmarks.bench import say
from benchmarks.contenders import OX, TASKS_DB, TICKWHEEL
from benchmarks.table import Row

# More than each peer starts in the time that it is watched, but no deeper: depth may slow it down.
PEER_BACKLOGS = {OX: 8000, TASKS_DB: 4000}


def draining_rate(project, count, seconds, workers=None):
    """Starts a second while a backlog of `count` lasts. The first quarter of the time is for warming up."""
    if project.database == "postgres":
        project.sql("ANALYZE")
    with project.serving(workers=workers):
        closes = min(start.began for start in project.wait_for_starts(1)) + seconds
        # A busy worker is slow to write its notes.
        while time.time() < closes + 0.7 and project.count_starts() < count:
            time.sleep(0.1)
        began = [start.began for start in project.starts() if start.began < closes]
    first, last = min(began), max(began) if len(began) >= count else closes
    opens = first + (last - first) / 4
    return sum(at >= opens for at in began) / (last - opens)


def our_rate(project, count, seconds, **work):
    project.call("enqueue_together", count=count, **work)
    return draining_rate(project, count, seconds)


def peer_rate(project, bench, count, **work):
    """The best rate among the ways to run its workers, and that way."""
    contender, rates = project.contender, {}
    for workers in contender.workers + (contender.distant_workers if bench.options.delay else ()):
        # Refill the backlog, also with what the last workers took but did not live to note.
        lacking = project.count_starts() + count // 5 if rates else count
        project.call("enqueue_together", count=lacking, **work)
        rates[workers] = draining_rate(project, count, bench.seconds(3), workers)
        say(f"  {contender.name}, {workers.title}: {rates[workers]:,.0f} runs/s")
    best = max(rates, key=rates.get)
    return rates[best], best.title


def jobs_rate(bench, database, count, **work):
    return bench.measure(TICKWHEEL, database, our_rate, bench.size(count), bench.seconds(5), **work)


def beside_peers(bench, database, title, ours, most=None, **work):
    """`most` is a rate that nobody can pass, which spares the enqueueing of jobs that would never start."""
    for peer, count in PEER_BACKLOGS.items():
        needed = min(count, round(most * (bench.seconds(3) + 1))) if most else count
        if found := bench.measure(peer, database, peer_rate, bench, bench.size(needed), **work):
            yield Row(title, "runs/s", ours, f"{peer.name}, {found[1]}", found[0])
