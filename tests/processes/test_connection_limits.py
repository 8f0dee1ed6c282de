"""A node whose database role may open no further connection."""

import time
from contextlib import closing

import pytest

from tests.processes.shop import LOST_AFTER
from tests.support.databases import connect

pytestmark = pytest.mark.slow

AS_LIMITED = "DATABASES['default']['USER'] = 'limited'"

# The trigger tells which of the node's connections writes its heartbeat.
CREATE = """
CREATE ROLE limited LOGIN IN ROLE pg_read_all_data, pg_write_all_data;
CREATE TABLE beating_sessions (pid integer);
CREATE FUNCTION note_beat() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO beating_sessions VALUES (pg_backend_pid()); RETURN NULL; END';
CREATE TRIGGER note_beat AFTER UPDATE ON tickwheel_node FOR EACH ROW
    WHEN (NEW.heartbeat_at > OLD.heartbeat_at) EXECUTE FUNCTION note_beat();
"""
DROP = "DROP FUNCTION note_beat CASCADE; DROP TABLE beating_sessions; DROP ROLE limited"
REFUSE_CONNECTIONS = "ALTER ROLE limited CONNECTION LIMIT 0"
BUSIEST_SESSION = "SELECT pid FROM beating_sessions GROUP BY pid HAVING count(*) > 2 ORDER BY count(*) DESC"


@pytest.fixture
def project(private_hazards):
    private_hazards.site.sql(CREATE)
    yield private_hazards
    private_hazards.nodes()
    private_hazards.site.sql(DROP)


def test_a_node_that_cannot_write_its_heartbeat_says_so_and_claims_nothing(project):
    project.nodes(AS_LIMITED)
    project.add("under-way", "wait", retries=1, retry_delay=0)
    project.started("under-way")
    (session,), *_ = project.until(lambda: project.site.sql(BUSIEST_SESSION))

    project.site.sql(REFUSE_CONNECTIONS)
    project.site.sql(f"SELECT pg_terminate_backend({session})")
    cut_at = time.monotonic()

    project.until(lambda: any("heartbeat" in line.lower() for line in project.warnings()))
    # By then, other nodes would be entitled to take it for dead.
    project.until(lambda: time.monotonic() > cut_at + LOST_AFTER)
    project.add("new", "note")
    project.nodes(AS_LIMITED, "")
    assert project.ended("new").node != project.runs("under-way")[0].node

    project.add_canary()
    project.catches_up(seconds=LOST_AFTER * 1.5)
    assert project.statuses("under-way") == ["running"]
    project.release("under-way")
    assert project.ended("under-way").status == "succeeded"
    assert len(project.starts("under-way")) == 1


def test_a_connection_is_kept_after_a_lock_timeout(project, postgres):
    project.nodes(AS_LIMITED)
    project.add_canary()
    project.catches_up(seconds=0.5)
    project.until(lambda: project.site.sql(BUSIEST_SESSION))
    project.site.sql(REFUSE_CONNECTIONS)
    logged = len(postgres.log.read_text())

    with closing(connect(project.site.database_url)) as locker:
        locker.cursor().execute("BEGIN; LOCK TABLE tickwheel_periodictask")
        project.until(lambda: "lock timeout" in postgres.log.read_text()[logged:])

    project.catches_up()
    project.assert_each_instant_once()
