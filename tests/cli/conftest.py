import json
import time
from io import StringIO
from typing import NamedTuple

import pytest
from django.core.management import CommandError, call_command

from tests.support.site import Site, scratch_database

WORK = "tests.shop.tasks.work"

TASKS = """
import os, time
from pathlib import Path
from asgiref.sync import sync_to_async
from django_tickwheel import periodic, register

def hold(name):
    Path(f"{name}.began").touch()
    while not Path(f"{name}.go").exists():
        time.sleep(0.02)

register(hold)

@register
async def hold_in_a_thread(name):
    await sync_to_async(hold)(name)

if os.environ.get("CHATTY"):
    @periodic(key="chatty", interval="20ms")
    def chatty():
        print("x" * 20_000, flush=True)
        with open(os.environ["CHATTY"], "a") as file:
            file.write("ran\\n")
"""
SETTINGS = """
import os
TICKWHEEL = {
    "FUNCTIONS": ["platform.python_version", "builtins.print"],
    "COMMANDS": ["clearsessions", "showmigrations"],
    "SHUTDOWN_GRACE": os.environ.get("GRACE", "60s"),
}
exec(os.environ.get("MORE_SETTINGS", ""))
"""


class Answer(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(db_rig):
    """Runs `tickwheel` in this process, on the rig's clock."""

    def run(*args):
        out, err, status = StringIO(), StringIO(), 0
        try:
            call_command("tickwheel", *map(str, args), stdout=out, stderr=err)
        except CommandError as error:
            status = error.returncode
            err.write(str(error))
        return Answer(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture
def node_while_waiting(db_rig, monkeypatch):
    """Each of the command's pauses is five seconds on a node."""
    db_rig.start_node()
    monkeypatch.setattr(time, "sleep", lambda seconds: db_rig.advance("5s"))


@pytest.fixture(scope="package")
def shared_site():
    with scratch_database() as url, Site(TASKS, settings=SETTINGS, database_url=url) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    for process in shared_site.processes:
        process.kill()
    for table in ("taskrun", "periodictask", "node"):
        shared_site.sql(f"DELETE FROM tickwheel_{table}")
