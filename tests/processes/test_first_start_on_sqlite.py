from contextlib import closing

import pytest

from tests.support.databases import connect
from tests.support.site import Site

pytestmark = pytest.mark.slow

TASKS = """
from django_tickwheel import periodic


@periodic(at="2020-01-01")
def greet():
    print("Greetings from the task")
"""


def test_it_waits_while_another_process_writes():
    with Site(TASKS) as site, closing(connect(site.database_url)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        node = site.start_node()
        node.wait_for("The scheduler is waiting to start")
        assert node.running, node.output()

        writer.execute("COMMIT")

        node.wait_for("Greetings from the task")
        assert node.stop() == 0
