"""The functions' own work in plain loops, with no scheduler: the most that this machine can do."""

import multiprocessing
import os
import time
from timeit import repeat

from django.db import connection

from benchmarks.programs.tickwheel import compute, look_up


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


def rate(work, argument, seconds):
    """Calls a second in one process per core, and the number of cores."""
    cores, opens = len(os.sched_getaffinity(0)), time.time() + 1
    connection.close()
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        done = pool.starmap(loop, [(work, argument, opens, opens + seconds)] * cores, chunksize=1)
    return sum(done) / seconds, cores
