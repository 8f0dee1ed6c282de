"""Messages a second that reach one Redis, with no worker to take CPU from the sender."""

import time

import redis

from benchmarks.bench import say
from benchmarks.contenders import CELERY_BEAT, TICKWHEEL
from benchmarks.scenarios import scenario
from benchmarks.table import Row
from tests.support.servers import Redis
from tests.support.waiting import wait_until

PROGRAM = "benchmarks.programs.handoff"


def sending_rate(broker, start, seconds):
    with redis.from_url(broker.url) as client:
        client.flushall()
        sender = start()
        try:
            wait_until(lambda: client.llen("celery"), 180, explain=sender.output)
            time.sleep(1)
            before, began = client.llen("celery"), time.monotonic()
            time.sleep(seconds)
            return (client.llen("celery") - before) / (time.monotonic() - began)
        finally:
            sender.kill()


def beat_rate(project, broker, count, seconds):
    """Every schedule is due each second, which is more than it can send."""
    project.add_settings(f"BENCHMARK_BROKER = {broker.url!r}")
    project.call("add_repeating", count=count, work="instant")
    return sending_rate(
        broker, lambda: project.start_python(f"import {project.module} as m; m.serve()"), seconds
    )


def our_rate(project, broker, count, seconds):
    """Shorten the intervals until it lags."""
    project.add_settings(f"BENCHMARK_BROKER = {broker.url!r}")
    project.write("shop/tasks.py", f"import {PROGRAM}")
    best, asked = 0, 1500
    while count / asked >= 0.01:
        project.call("add_repeating", module=PROGRAM, count=count, rate=asked)
        rate = sending_rate(broker, project.start_node, seconds)
        say(f"  {count:,} schedules, {asked:,} due a second: {rate:,.0f} sent")
        best = max(best, rate)
        if rate < 0.9 * asked:
            break
        asked = asked * 3 // 2
    return best


@scenario("table", "postgres")
def handoff(bench, database):
    """Dispatch to Celery, beside celery-beat."""
    with Redis() as broker:
        for full, times in [(1000, 3), (5000, 10)]:
            count, seconds = bench.size(full), bench.seconds(4)
            ours = bench.measure(TICKWHEEL, database, our_rate, broker, count, seconds)
            theirs = bench.measure(CELERY_BEAT, database, beat_rate, broker, count, seconds)
            yield Row(f"Sent to Celery, {count:,} schedules", "runs/s", ours, CELERY_BEAT.name, theirs, times)
