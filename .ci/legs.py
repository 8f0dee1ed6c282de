"""Runs the legs of CI, a few at a time, on servers of its own. Arguments name the legs to run."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.support.servers import MariaDB, PgBouncer, Postgres

OLD = "VENV=.venv-old"  # Python 3.11, each dependency at its floor, django-celery-beat 2.9, Sentry 3
NEW = "VENV=.venv-new"  # Python 3.13, Django 6.1, Sentry 2
PSYCOPG2 = "VENV=.venv-psycopg2"  # as NEW, but for the driver

SLOW = "-m slow"
MAIN = '-m "not slow"'
DATABASE_ONLY = '-m "database and not slow and not browser"'

# Much of a leg's time is spent waiting, so two cores have room for one more.
AT_ONCE = 3


def legs(postgres, mariadb, pgbouncer):
    """Each leg's arguments to make, longest first."""
    # Django's manual asks for this behind a pooler in transaction mode.
    pgbouncer += "?disable_server_side_cursors=true"
    nodes = ("tests/processes", "tests/chaos")
    brokers = "tests/handoff/test_rabbitmq.py tests/handoff/test_lost_reply.py"
    # These start sites of their own, which no variant reaches.
    sites = ("tests/processes",)
    # Other legs run these on MariaDB, and with naive times. They store no time in a way of their own.
    covered = (*sites, "tests/executors", "tests/integrations", "tests/test_docs.py")
    return {
        "nodes": test(NEW, postgres, f"{SLOW} {' '.join(nodes)}"),
        "postgres": test(PSYCOPG2, postgres, MAIN),
        "slow": test(NEW, postgres, SLOW, without=nodes),
        "sqlite": test(OLD, "", MAIN, seeds="0"),
        "pgbouncer": test(OLD, pgbouncer, DATABASE_ONLY, "naive,pool", seeds="1"),
        "mariadb": test(OLD, mariadb, DATABASE_ONLY, "replica", seeds="2"),
        "mariadb-naive": test(NEW, mariadb, DATABASE_ONLY, "naive", seeds="3", without=covered),
        "sqlite-naive": test(NEW, "", DATABASE_ONLY, "naive,replica", seeds="4", without=sites),
        "old-celery": test(OLD, "", brokers),
        "lint": ["lint", NEW],
    }


def test(venv, url, selection, variant="", seeds=None, without=()):
    """One leg simulates all the usual `seeds`, and each other leg just one."""
    options = ["-q -p no:cacheprovider -p tests.support.database_marker --durations=5", selection]
    options += (f"--ignore={path}" for path in without)
    arguments = ["test", venv, f"DATABASE_URL={url}", f"TEST_VARIANT={variant}", f"ARGS={' '.join(options)}"]
    return [*arguments, f"SIMULATION_SEEDS={seeds}"] if seeds else arguments


def run(name, arguments):
    began = time.monotonic()
    # A file, as a pipe would be held open by any process that a failed test left behind.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        status = subprocess.call(
            ["make", *arguments], stdout=log, stderr=log, env=os.environ | {"REQUIRE_TOOLS": "1"}
        )
        log.seek(0)
        verdict = f"{name}: {'FAILED' if status else 'ok'} in {time.monotonic() - began:.0f} s"
        return status, verdict, log.read()


def main(names):
    with (
        Postgres(max_connections=300) as postgres,
        MariaDB(max_connections=300) as mariadb,
        PgBouncer(postgres.url) as pgbouncer,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        known = legs(postgres.url, mariadb.url, pgbouncer.url)
        if unknown := set(names) - set(known):
            sys.exit(f"No leg is called {', '.join(unknown)}. There are: {', '.join(known)}.")
        results = []
        for future in as_completed(pool.submit(run, name, known[name]) for name in names or known):
            status, verdict, log = future.result()
            print(f"\n===== {verdict} =====\n{log}", flush=True)
            results.append((status, verdict))
    print(*(verdict for _, verdict in results), sep="\n")
    return any(status for status, _ in results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
