import time
from contextlib import closing

import psutil
import pytest

from tests.support.databases import connect
from tests.support.site import Site
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

TASKS = """
from django_tickwheel import periodic


@periodic(at="2020-01-01")
def greet():
    print("Greetings from the task")
"""


def has_database_open(node):
    return any(file.path.endswith("db.sqlite3") for file in psutil.Process(node.pid).open_files())


def test_it_waits_while_another_process_writes():
    with Site(TASKS) as site, closing(connect(site.database_url)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        node = site.start_node()
        wait_until(lambda: not node.running or has_database_open(node), 30, explain=node.output)
        # A node that waits shows no sign of it, so it is given time in which to give up.
        time.sleep(2)
        assert node.running, node.output()

        writer.execute("COMMIT")

        node.wait_for("Greetings from the task")
        assert node.stop() == 0
