import time
from importlib.util import find_spec

import pytest

from tests.processes.project import now
from tests.processes.shop import LOST_AFTER
from tests.support.servers import PgBouncer
from tests.support.tools import require

pytestmark = pytest.mark.slow

CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"


@pytest.fixture
def project(private_project):
    return private_project


def test_an_outage_stops_new_starts_but_not_running_work(project, postgres):
    nodes = project.nodes("", "")
    project.add("ends-in-outage", "wait")
    project.add("outlasts-outage", "wait")
    project.add_canary("all")
    project.add_canary("once", misfire="once")
    for key in ("ends-in-outage", "outlasts-outage", "all", "once"):
        project.started(key)

    postgres.stop()
    down_at = now()
    project.release("ends-in-outage")
    project.until(lambda: project.written("ends", "ends-in-outage"))
    time.sleep(LOST_AFTER + 0.5)
    assert all(start.instant < down_at + 100_000 for start in project.written("starts"))
    postgres.start()

    run = project.ended("ends-in-outage")
    assert (run.status, run.result) == ("succeeded", "done")
    project.catches_up("all", 0.5)
    project.catches_up("once")
    assert project.statuses("outlasts-outage") == ["running"]
    assert max(run.instants for run in project.runs("once") if run.status == "missed") >= 15
    project.assert_each_instant_once("all")
    project.assert_each_instant_once("once", besides=["missed"])
    assert all(node.running for node in nodes)


@pytest.mark.parametrize("age", [0, None])
def test_the_server_drops_idle_connections(project, age):
    options = {"options": "-c idle_session_timeout=250"}
    project.nodes(f"DATABASES['default'].update(CONN_MAX_AGE={age}, OPTIONS={options})")
    project.add("query", "query", interval=0.6, overlap="queue", misfire="all")
    project.until(lambda: sum(bool(run.finished_at) for run in project.runs("query")) >= 4)
    assert project.statuses("query")[:4] == ["succeeded"] * 4
    assert project.site.sql(CONNECTIONS)[0][0] <= 8


def test_all_traffic_goes_through_pgbouncer_in_transaction_mode(project, postgres):
    require(PgBouncer)
    with PgBouncer(postgres.url, default_pool_size=3) as bouncer:
        settings = f"DATABASES['default'].update(PORT={bouncer.port}, DISABLE_SERVER_SIDE_CURSORS=True)"
        nodes = project.nodes(settings, settings)
        keys = [f"query-{number}" for number in range(5)]
        for key in keys:
            project.add_canary(key, "query")
        project.add("cancelled", "wait")
        project.started("cancelled")
        project.call(f"scheduler.cancel({project.runs('cancelled')[0].id})")
        assert project.ended("cancelled").status == "cancelled"
        project.catches_up(keys[-1], 1)
        for key in keys:
            project.assert_each_instant_once(key)
        assert [node.stop() for node in nodes] == [0, 0]


@pytest.mark.skipif(not find_spec("psycopg"), reason="Django has no pool for psycopg2")
def test_tasks_that_exhaust_the_connection_pool_starve_neither_dispatch_nor_heartbeat(project):
    pool = "DATABASES['default']['OPTIONS'] = {'pool': {'min_size': 2, 'max_size': 2}}"
    project.nodes(f"{pool}; TICKWHEEL['PROCESSES'] = 1")  # Each process has a pool of its own.
    keys = [f"hog-{number}" for number in range(4)]
    for key in keys:
        project.add(key, "query", args=[True])
    project.until(lambda: len(project.written("starts")) == 2)
    exhausted_at = now()

    project.add_canary()
    project.catches_up()
    project.until(
        lambda: project.call("Node.objects.latest('heartbeat_at').heartbeat_at") > exhausted_at + 5e5
    )
    assert sum(len(project.starts(key)) for key in keys) == 2
    for key in keys:
        project.release(key)
    assert [project.ended(key).status for key in keys] == ["succeeded"] * 4
    project.assert_each_instant_once()
