"""The functions' own work in plain loops, with no scheduler: the most that this machine can do."""

import multiprocessing
import time
from timeit import repeat

from django.db import connection

from benchmarks.programs.work import compute, look_up


def steps_taking(seconds):
    """The argument with which `compute` takes that long on a core of its own."""
    steps = 100_000
    return round(steps * seconds / min(repeat(lambda: compute(steps), number=1, repeat=50)))


def loop(work, argument, opens, closes):
    function, done = {"compute": compute, "look_up": look_up}[work], 0
    while time.time() < opens:
        function(argument)
    while time.time() < closes:
        function(argument)
        done += 1
    return done


def rate(work, argument, seconds, processes):
    """Calls a second in all of the processes together."""
    opens = time.time() + 0.5
    connection.close()
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        done = pool.starmap(loop, [(work, argument, opens, opens + seconds)] * processes, chunksize=1)
    return sum(done) / seconds
