"""Procrastinate, woken by LISTEN and NOTIFY, with a coroutine to spare it a thread."""

from django.conf import settings
from procrastinate import App, PsycopgConnector

from benchmarks.programs import now_and_then
from benchmarks.programs.notes import note_at_once

app = App(connector=PsycopgConnector(conninfo=settings.BENCHMARK_URL))


@app.task(name="picked_up")
async def picked_up(due):
    note_at_once("pickups", due)


def install():
    with app.open():
        app.schema_manager.apply_schema()


def enqueue_now(count):
    with app.open():
        for now in now_and_then(count):
            picked_up.defer(due=now)


def serve():
    app.run_worker()
