"""What a test needs from the machine. A missing tool skips the test, or fails it if REQUIRE_TOOLS is set."""

import importlib.util
import os

import pytest

from tests.support.servers import MariaDB, find_program


def unavailable(what):
    report = pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip
    report(f"Needs {what}.")


def require(*servers):
    """`require(Postgres, PgBouncer)`, at the top of a test or fixture."""
    if missing := [name for server in servers for name in server.missing()]:
        unavailable(", ".join(missing))
    if MariaDB in servers and not importlib.util.find_spec("MySQLdb"):
        unavailable("mysqlclient")


def require_program(name):
    """The path of a program, such as chromium."""
    return find_program(name) or unavailable(name)
