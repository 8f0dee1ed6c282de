"""Steady loads of one-second tasks, and the search for the highest that is held."""

import math
import time
from dataclasses import dataclass, field

from benchmarks.bench import say
from benchmarks.project import FLUSH_WAIT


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
    seconds: int
    rate: float  # starts a second, however late
    missed: int
    repeated: int
    p50: float
    p99: float

    def __str__(self):
        return (
            f"{self.load:,} tasks for {self.seconds} s: {self.rate:,.0f} runs/s, {self.missed:,} missed, "
            f"{self.repeated} repeated, lateness p50 {self.p50 * 1000:.2f} ms, p99 {self.p99 * 1000:.1f} ms"
        )

    def held(self, workload):
        return not self.missed and not self.repeated and self.p99 < workload.allowed_lateness


def trial(project, workload, load, seconds, **options):
    """Replace the project's tasks with `load` one-second ones, and watch them run."""
    project.call("add_repeating", count=load, work=workload.work, **workload.options)
    return watch(project, workload, load, seconds, **options)


def off_the_grid(moment):
    """No instant falls on the edges of a window that opens half a microsecond off the grid."""
    return round(moment, 3) + 0.5e-6


def seconds_kept_up(project, load, opens, seconds):
    """Sleep through the window, but only until a whole second's runs are lacking."""
    time.sleep(max(0, opens - time.time()))
    before = project.count_starts()
    for passed in range(1, seconds):
        time.sleep(max(0, opens + passed - time.time()))
        if project.count_starts() - before < load * (passed - 1):
            return passed
    return seconds


def watch(project, workload, load, seconds, *, announce=False, give_up=False):
    with project.serving(workload.nodes) as node:
        first = min(start.began for start in project.wait_for_starts(1))
        if announce:
            say(f"  running for {seconds} s in {project.root}: py-spy record --pid {node.pid}")
        opens = off_the_grid(max(first + workload.warm_up, time.time()))
        watched = seconds_kept_up(project, load, opens, seconds) if give_up else seconds
        time.sleep(max(0, opens + watched + workload.allowed_lateness + FLUSH_WAIT - time.time()))
    result = summarise(project.starts(), load, opens, watched)
    say(f"  {project.contender.name}, {result}")
    return result


def summarise(starts, load, opens, seconds):
    closes = opens + seconds
    lateness = sorted(start.lateness for start in starts if opens <= start.due < closes)
    return Trial(
        load,
        seconds,
        rate=sum(opens <= start.began < closes for start in starts) / seconds,
        missed=max(0, load * seconds - len(lateness)),
        repeated=max(0, len(lateness) - load * seconds),
        p50=percentile(lateness, 0.5),
        p99=percentile(lateness, 0.99),
    )


def highest_held(project, bench, workload, guess, trials, step=1.6, seconds=None):
    """Step from the guess until the limit is bracketed, then bisect. Returns the rate and a note on it."""
    seconds = seconds or bench.seconds(3)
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
            load = round(load * step if best else load / step - 5, -1)
        load = int(load)
    if best is None:
        return 0, "no load was held"
    return best.load, f"p99 {best.p99 * 1000:.0f} ms; " + (
        f"{too_high:,} not held" if too_high else "no higher load tried"
    )


def held_for(project, bench, workload, guess, seconds):
    """Find the load in short trials, then step down from it until it is held for `seconds`."""
    load, note = highest_held(project, bench, workload, guess, trials=3, step=1.3, seconds=2)
    if bench.options.load:
        return load, note
    while load >= 10:
        result = trial(project, workload, load, seconds, give_up=True)
        if result.seconds == seconds and result.held(workload):
            return load, f"p99 {result.p99 * 1000:.0f} ms; in short trials, {note.partition('; ')[2]}"
        load = int(0.9 * load) // 10 * 10
    return 0, "no load was held"


def best_rate(project, bench, workload, guess, seconds=3):
    """A peer's most starts a second, with no regard to misses or lateness: raise the load until it lags."""
    best, load = 0, bench.size(guess)
    while True:
        rate = trial(project, workload, load, bench.seconds(seconds)).rate
        best = max(best, rate)
        if bench.options.quick:
            return best
        if rate < 0.95 * load:
            break
        load *= 2
    # Overload may itself slow it down, so climb again from what it managed.
    while 10 < (gentler := int(1.15 * best)) < 0.9 * load:
        rate = trial(project, workload, gentler, bench.seconds(seconds)).rate
        best = max(best, rate)
        if rate < 0.95 * gentler:
            break
    return best
