"""Very many tasks are due at once. Each test has its own site, as removing them would take long."""

import pytest

from tests.processes.hazards import open_hazards, setting
from tests.support.databases import scratch_database

pytestmark = pytest.mark.slow


@pytest.fixture
def project(postgres):
    with scratch_database(postgres.url) as url, open_hazards(url) as project:
        yield project


def test_a_one_second_task_starts_at_every_instant_beside_a_flood(project):
    project.add_many("flood", 30_000, "nap")
    project.nodes("")
    project.until(lambda: project.written("starts"))

    project.assert_every_second_starts()

    flood = [start.key for start in project.written("starts") if start.key.startswith("flood")]
    assert len(set(flood)) == len(flood) < 30_000


def test_thousands_of_overdue_tasks_make_few_lines_in_the_log(project):
    project.add_many("late", 3000, "wait_for_all", at="timezone.now() - timedelta(hours=1)")
    (node,) = project.nodes(setting(OVERDUE_AFTER=1))
    project.until(lambda: any("overdue" in line.lower() for line in project.warnings()))

    project.release("all")
    project.until(lambda: project.count_runs(status="succeeded") == 3000)

    assert node.stop() == 0
    lines = len(project.warnings())
    assert lines < 100
