"""Steady loads of one-second tasks, and the search for the highest that is held."""

import math
import time
from dataclasses import dataclass, field

from benchmarks.bench import say


def percentile(values, share):
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else math.inf


@dataclass(frozen=True)
class Workload:
    work: str = "instant"  # names the function: see `programs`
    options: dict = field(default_factory=dict)  # of the program's `add_repeating`
    nodes: int = 1
    warm_up: float = 1  # seconds from the first start, not watched
    allowed_lateness: float = 0.25  # at p99, in seconds


@dataclass
class Trial:
    load: int
    rate: float  # starts a second, however late
    missed: int
    repeated: int
    p50: float
    p99: float

    def __str__(self):
        return (
            f"{self.load:,} tasks: {self.rate:,.0f} runs/s, {self.missed:,} missed, "
            f"{self.repeated} repeated, lateness p50 {self.p50 * 1000:.2f} ms, p99 {self.p99 * 1000:.1f} ms"
        )

    def held(self, workload):
        return not self.missed and not self.repeated and self.p99 < workload.allowed_lateness


def trial(project, workload, load, seconds, *, announce=False):
    """Replace the project's tasks with `load` one-second ones, and watch them run."""
    project.call("add_repeating", count=load, work=workload.work, **workload.options)
    return watch(project, workload, load, seconds, announce=announce)


def watch(project, workload, load, seconds, *, announce=False):
    with project.serving(workload.nodes) as node:
        first = min(start.began for start in project.wait_for_starts(1))
        if announce:
            say(f"  running for {seconds} s in {project.root}: py-spy record --pid {node.pid}")
        # No instant falls on the window's edges, which are half a microsecond off the grid.
        opens = round(max(first + workload.warm_up, time.time()), 3) + 0.5e-6
        closes = opens + seconds
        starts = project.starts_after(closes + workload.allowed_lateness)
    due = [start for start in starts if opens <= start.due < closes]
    lateness = [start.lateness for start in due]
    result = Trial(
        load,
        rate=sum(opens <= start.began < closes for start in starts) / seconds,
        missed=max(0, load * seconds - len(due)),
        repeated=max(0, len(due) - load * seconds),
        p50=percentile(lateness, 0.5),
        p99=percentile(lateness, 0.99),
    )
    say(f"  {project.contender.name}, {result}")
    return result


def highest_held(project, bench, workload, guess, trials):
    """Step from the guess until the limit is bracketed, then bisect. Returns the rate and a note on it."""
    seconds = bench.seconds(3)
    if load := bench.options.load:
        result = trial(project, workload, load, bench.seconds(30), announce=True)
        return result.rate, f"{result.missed:,} missed, p99 {result.p99 * 1000:.0f} ms"
    best, too_high, load = None, None, bench.size(guess)
    remaining = 1 if bench.options.quick else trials
    while load >= 10 and (remaining > 0 or best is None):
        remaining -= 1
        result = trial(project, workload, load, seconds)
        if result.held(workload):
            best = result
        else:
            too_high = load
        if best and too_high:
            load = round(math.sqrt(best.load * too_high), -1)
        else:
            load = round(load * 1.6 if best else load / 1.6 - 5, -1)
        load = int(load)
    if best is None:
        return 0, "no load was held"
    return best.load, f"p99 {best.p99 * 1000:.0f} ms; " + (
        f"{too_high:,} not held" if too_high else "no higher load tried"
    )


def best_rate(project, bench, workload, guess):
    """A peer's most starts a second, with no regard to misses or lateness: raise the load until it lags."""
    best, load = 0, bench.size(guess)
    while True:
        rate = trial(project, workload, load, bench.seconds(3)).rate
        best = max(best, rate)
        if bench.options.quick:
            return best
        if rate < 0.95 * load:
            break
        load *= 2
    # Overload may itself slow it down, so climb again from what it managed.
    while 10 < (gentler := int(1.15 * best)) < 0.9 * load:
        rate = trial(project, workload, gentler, bench.seconds(3)).rate
        best = max(best, rate)
        if rate < 0.95 * gentler:
            break
    return best
