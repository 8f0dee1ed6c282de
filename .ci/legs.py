"""Runs the legs of CI, two at a time, on servers of its own. Arguments name the legs to run."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.support.servers import MariaDB, PgBouncer, Postgres

OLD = "VENV=.venv-old"  # Python 3.11, Django 5.2, Sentry 3
NEW = "VENV=.venv-new"  # Python 3.13, Django 6.1, Sentry 2

MAIN = "not slow"
DATABASE_ONLY = "database and not slow and not browser"


def legs(postgres, mariadb, pgbouncer):
    """Each leg's arguments to make, longest first."""
    # Django's manual asks for this behind a pooler in transaction mode.
    pgbouncer += "?disable_server_side_cursors=true"
    return {
        "slow": test(NEW, postgres, "slow"),
        "postgres": test(NEW, postgres, MAIN),
        "sqlite": test(OLD, "", MAIN),
        "mariadb": test(OLD, mariadb, DATABASE_ONLY, "replica"),
        "mariadb-naive": test(NEW, mariadb, DATABASE_ONLY, "naive"),
        "pgbouncer": test(OLD, pgbouncer, DATABASE_ONLY, "naive,pool"),
        "sqlite-naive": test(NEW, "", DATABASE_ONLY, "naive,replica"),
        "lint": ["lint", NEW],
    }


def test(venv, url, markers, variant=""):
    options = f'-q -p no:cacheprovider -p tests.support.database_marker --durations=5 -m "{markers}"'
    return ["test", venv, f"DATABASE_URL={url}", f"TEST_VARIANT={variant}", f"ARGS={options}"]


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
        ThreadPoolExecutor(2) as pool,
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
