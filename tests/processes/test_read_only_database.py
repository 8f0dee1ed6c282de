"""During a failover, new connections are read-only. They stay so after the server has become writable."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.processes.hazards import setting, wherever_functions_run
from tests.support.databases import query

pytestmark = pytest.mark.slow


@contextmanager
def read_only(project, postgres):
    name = urlsplit(project.site.database_url).path[1:]
    query(postgres.url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    try:
        yield name
    finally:
        query(postgres.url, f"ALTER DATABASE {name} RESET default_transaction_read_only")


@wherever_functions_run
def test_a_read_only_session_is_not_kept_for_later_runs(private_hazards, postgres, processes):
    project = private_hazards
    project.nodes(setting(PROCESSES=processes, WORKERS=1))
    project.result("note")
    project.add("during", "write_row", args=[True])
    project.started("during")

    with read_only(project, postgres):
        project.release("during")
        assert "read-only" in project.ended("during").error

    assert project.run("write_row").status == "succeeded"


def test_the_node_gives_up_its_own_read_only_sessions(private_hazards, postgres):
    project = private_hazards
    project.nodes("")
    project.add_canary()
    project.catches_up()

    with read_only(project, postgres) as name:
        query(
            postgres.url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        logged = len(postgres.log.read_text())
        project.until(lambda: "read-only transaction" in postgres.log.read_text()[logged:])

    project.catches_up()
    project.assert_each_instant_once(besides=["lost"])


def test_health_blames_the_database_and_not_the_node(private_hazards, postgres):
    private_hazards.call("Node.objects.all().delete()")  # A killed node's last heartbeat counts for a while.
    with read_only(private_hazards, postgres):
        done = private_hazards.site.manage("tickwheel", "health", "--local", check=False)
    assert done.returncode == 4
    assert "The database cannot be written: cannot execute INSERT in a read-only transaction" in done.stderr
