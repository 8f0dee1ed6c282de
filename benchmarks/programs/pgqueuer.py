"""PgQueuer, a plain queue, at its fastest: asyncpg, uvloop, coroutines and batches of 500."""

from datetime import timedelta

import asyncpg
import uvloop
from django.conf import settings
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.programs import now_and_then, soon
from benchmarks.programs.notes import note, note_at_once


def with_queries(action):
    async def connected():
        connection = await asyncpg.connect(settings.BENCHMARK_URL)
        return await action(Queries(AsyncpgDriver(connection)))

    return uvloop.run(connected())


def install():
    with_queries(lambda queries: queries.install())


def enqueue_burst(count):
    due = soon(count, per_second=20_000) + 3

    async def add(queries):
        await queries.enqueue(["once"] * count, [b"%f" % due] * count, [0] * count, [timedelta(1)] * count)
        # Its API takes only a delay, which cannot name an exact instant.
        await queries.driver.execute("UPDATE pgqueuer SET execute_after = to_timestamp($1)", due)

    with_queries(add)
    return due


def enqueue_now(count):
    async def add(queries):
        for now in now_and_then(count):
            await queries.enqueue("picked_up", b"%f" % now)

    with_queries(add)


def serve():
    async def run(queries):
        manager = QueueManager(queries)

        @manager.entrypoint("once")
        async def once(job):
            note(float(job.payload))

        @manager.entrypoint("picked_up")
        async def picked_up(job):
            note_at_once("pickups", float(job.payload))

        await manager.run(batch_size=500)

    with_queries(run)
