"""Who is measured. Each one's own code, and its tuning, is a module in `programs`."""

from dataclasses import dataclass

PEER_PACKAGES = [
    "apscheduler<4",
    "celery[redis]",
    "django-apscheduler",
    "django-celery-beat",
    "pgqueuer[asyncpg]",
    "procrastinate",
    "psycopg[binary,pool]",
    "sqlalchemy",
]


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    apps: tuple[str, ...] = ()
    databases: tuple[str, ...] = ("postgres", "sqlite")
    needs_worker: bool = False  # and a broker to reach it


TICKWHEEL = Contender(
    "tickwheel", "tickwheel", ("django_tickwheel", "shop"), ("postgres", "sqlite", "mariadb", "memory")
)
DJANGO_APSCHEDULER = Contender("django-apscheduler", "django_apscheduler", ("django_apscheduler",))
APSCHEDULER = Contender("APScheduler", "apscheduler", databases=("postgres", "sqlite", "memory"))
CELERY_BEAT = Contender("celery-beat", "celery_beat", ("django_celery_beat",), needs_worker=True)
PGQUEUER = Contender("PgQueuer", "pgqueuer", databases=("postgres",))
PROCRASTINATE = Contender("Procrastinate", "procrastinate", databases=("postgres",))

CONTENDERS = {
    each.name.lower(): each
    for each in (TICKWHEEL, DJANGO_APSCHEDULER, APSCHEDULER, CELERY_BEAT, PGQUEUER, PROCRASTINATE)
}
