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

# Two legs run the whole suite. The others repeat only the parts that their database or variant could break.
STORAGE = (
    "engine/test_adding.py engine/test_jobs.py engine/test_nodes.py engine/test_pruning.py "
    "engine/test_repair.py engine/test_unrunnable.py admin/test_pages.py admin/test_lists.py test_upgrade.py"
)
SESSIONS = (
    "engine/test_held_rows.py engine/test_limits.py engine/test_threads.py "
    "executors hosts processes simulation"
)
TIMES = (
    "models test_reports.py test_pruned_reports.py test_summaries.py monitoring/test_health.py "
    "admin/test_run_history.py admin/test_timeline.py"
)
READS = "admin/test_attention.py admin/test_operations.py admin/test_task_form.py cli monitoring/test_urls.py"

# Much of a leg's time is spent waiting, so two cores have room for one more.
AT_ONCE = 3


def legs(postgres, mariadb, pgbouncer):
    """Each leg's arguments to make, longest first."""
    # Django's manual asks for this behind a pooler in transaction mode.
    pgbouncer += "?disable_server_side_cursors=true"
    nodes = ("tests/processes", "tests/chaos")
    brokers = "tests/handoff/test_rabbitmq.py tests/handoff/test_lost_reply.py"
    return {
        "postgres": test(PSYCOPG2, postgres, MAIN, seeds="3", without=["tests/admin/test_languages.py"]),
        "sqlite": test(OLD, "", MAIN, seeds="0"),
        "nodes": test(NEW, postgres, f"{SLOW} {' '.join(nodes)}"),
        "slow": test(NEW, postgres, SLOW, without=nodes),
        "mariadb": test(OLD, mariadb, on_database(STORAGE, SESSIONS, TIMES), "replica", seeds="2"),
        "pgbouncer": test(OLD, pgbouncer, on_database(SESSIONS, TIMES), "naive,pool", seeds="1"),
        "mariadb-naive": test(NEW, mariadb, on_database(TIMES), "naive"),
        "sqlite-naive": test(NEW, "", on_database(TIMES, READS), "naive,replica"),
        "old-celery": test(OLD, "", brokers),
        "lint": ["lint", NEW],
    }


def on_database(*parts):
    paths = (f"tests/{path}" for part in parts for path in part.split())
    return f'-m "database and not slow and not browser" {" ".join(paths)}'


def test(venv, url, selection, variant="", seeds=None, without=()):
    """Each leg that runs the simulation has `seeds` of its own."""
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
