"""Who is measured. Each one's own code, and its tuning, is a module in `programs`."""

import os
from dataclasses import dataclass

CORES = len(os.sched_getaffinity(0))
POLLING_MS = 10  # for the peers that poll, by default once a second

PEER_PACKAGES = [
    "apscheduler<4",
    "celery[redis]",
    "django-apscheduler",
    "django-celery-beat",
    "django-ox",
    "django-tasks-db",
    "pgqueuer[asyncpg]",
    "procrastinate",
    "psycopg[binary,pool]",
    "sqlalchemy",
]


@dataclass(frozen=True)
class Workers:
    """One way to run a peer's own management command."""

    title: str
    command: str
    copies: int = 1


def ox_workers(processes, threads):
    flags = f"--processes {processes} --concurrency {threads} --interval {POLLING_MS / 1000}"
    return Workers(f"{processes} processes at concurrency {threads}", f"ox_worker -v 0 {flags}")


def db_workers(processes):
    command = f"db_worker -v 0 --no-startup-delay --interval {POLLING_MS / 1000}"
    return Workers(f"{processes} workers", command, processes)


def tasks_backend(path):
    return f"TASKS = {{'default': {{'BACKEND': {path!r}}}}}\n"


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    apps: tuple[str, ...] = ()
    databases: tuple[str, ...] = ("postgres", "sqlite")
    needs_worker: bool = False  # and a broker to reach it
    has_own_schema: bool = False  # which its program's `install` makes
    settings: str = ""
    workers: tuple[Workers, ...] = ()  # in place of its program's `serve`; rates are the best of them
    distant_workers: tuple[Workers, ...] = ()  # also tried with --delay, where more of them hide the waiting


TICKWHEEL = Contender(
    "tickwheel", "tickwheel", ("django_tickwheel", "shop"), ("postgres", "sqlite", "mariadb", "memory")
)
DJANGO_APSCHEDULER = Contender("django-apscheduler", "django_apscheduler", ("django_apscheduler",))
APSCHEDULER = Contender("APScheduler", "apscheduler", databases=("postgres", "sqlite", "memory"))
CELERY_BEAT = Contender("celery-beat", "celery_beat", ("django_celery_beat",), needs_worker=True)
PGQUEUER = Contender("PgQueuer", "pgqueuer", databases=("postgres",), has_own_schema=True)
PROCRASTINATE = Contender("Procrastinate", "procrastinate", databases=("postgres",), has_own_schema=True)
OX = Contender(
    "django-ox",
    "ox",
    ("django_ox",),
    settings=tasks_backend("django_ox.backend.OxBackend"),
    # Its manual advises a thread a core for Python that computes, and more for work that waits.
    workers=(ox_workers(CORES, 1), ox_workers(2 * CORES, 2)),
    distant_workers=(ox_workers(4 * CORES, 4),),
)
TASKS_DB = Contender(
    "django-tasks-db",
    "tasks_db",
    ("django_tasks_db",),
    settings=tasks_backend("django_tasks_db.DatabaseBackend"),
    workers=(db_workers(CORES), db_workers(2 * CORES)),
    distant_workers=(db_workers(6 * CORES),),
)

CONTENDERS = {
    each.name.lower(): each
    for each in (
        TICKWHEEL,
        DJANGO_APSCHEDULER,
        APSCHEDULER,
        CELERY_BEAT,
        PGQUEUER,
        PROCRASTINATE,
        OX,
        TASKS_DB,
    )
}
