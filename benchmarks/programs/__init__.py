"""The code that runs inside each contender's project.

A program has those of these functions that its scenarios call. Times are Unix times.

    add_repeating(count, work)   replace all tasks with one-second ones, their phases spread evenly
    add_burst(count)             add tasks that are all due at one instant, a few seconds away
    add_idle(count)              add tasks that are a day away, and one that is due
    add_now(count)               add tasks one by one, each due at once
    enqueue_burst(count)         the same as `add_burst`, with jobs
    enqueue_now(count)           the same as `add_now`, with jobs
    enqueue_together(count, work, argument)   enqueue jobs in the quickest way that it has
    enqueue_rates(single, many, rounds)       jobs enqueued a second: one by one, and together
    install()                    make the tables of a peer that has no migrations
    serve(), work()              run a peer's scheduler and its worker
"""

import math
import random
import time
from statistics import median

DAY = 86_400
ZONES = ["UTC", "Europe/Berlin", "America/Los_Angeles", "Asia/Kathmandu", "Australia/Lord_Howe"]
EVERY_SECOND = "* * * * * *"


def soon(count, per_second):
    """A whole second by which that many tasks should be stored and a scheduler started."""
    return math.ceil(time.time() + count / per_second + 1)


def phases(count, first):
    return [first + number / count for number in range(count)]


def now_and_then(count):
    """Yield the time at uneven moments, so that no polling loop is met in step."""
    chance = random.Random(0)
    for _ in range(count):
        time.sleep(chance.uniform(0.05, 0.2))
        yield time.time()


def per_second(count, action):
    began = time.perf_counter()
    action()
    return count / (time.perf_counter() - began)


def median_rates(enqueue, enqueue_together, single, many, rounds):
    enqueue(0)  # This connects.
    singly = [
        per_second(single, lambda: [enqueue(number) for number in range(single)]) for _ in range(rounds)
    ]
    together = [per_second(many, lambda: enqueue_together(many)) for _ in range(rounds)]
    return median(singly), median(together)
