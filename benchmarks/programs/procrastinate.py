"""Procrastinate, woken by LISTEN and NOTIFY, with a coroutine to spare it a thread."""

from django.conf import settings
from procrastinate import App, PsycopgConnector

from benchmarks.programs import now_and_then
from benchmarks.programs.notes import note

app = App(connector=PsycopgConnector(conninfo=settings.BENCHMARK_URL))


@app.task(name="once")
async def once(due):
    note(due)


def add_idle(count):
    """A queue holds no idle schedules, so this is only the job that is due."""
    with app.open():
        app.schema_manager.apply_schema()
        once.defer(due=0)


def add_now(count):
    with app.open():
        for now in now_and_then(count):
            once.defer(due=now)


def serve():
    app.run_worker()
