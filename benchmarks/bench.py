"""What the scenarios share: the options, the servers and the peers' environment."""

import os
import platform
import subprocess
import sys
import time
import venv
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from importlib.metadata import distributions, version
from statistics import median

from benchmarks import proxy
from benchmarks.contenders import CONTENDERS, PEER_PACKAGES, TICKWHEEL
from benchmarks.project import CHECKOUT, Project
from tests.support.databases import connect, query, scratch_database
from tests.support.servers import MariaDB, Postgres, Redis

DATABASES = ("postgres", "sqlite", "mariadb", "memory")
SERVERS = {"postgres": Postgres, "mariadb": MariaDB}
PEERS_FOLDER = CHECKOUT / f".venv-peers-{platform.python_version()}"


def say(text):
    print(text, file=sys.stderr, flush=True)


def round_trip(url):
    """The seconds that `SELECT 1` takes."""
    times = []
    with closing(connect(url)) as connection, closing(connection.cursor()) as cursor:
        for _ in range(51):
            began = time.perf_counter()
            cursor.execute("SELECT 1")
            times.append(time.perf_counter() - began)
    return median(times)


class Bench(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.servers = {}
        self.urls = {}  # by which the contenders reach the servers
        self.peers_used = False

    def size(self, full):
        """A scenario's count of tasks or rows, which --quick cuts down."""
        return max(1, full // 20) if self.options.quick else full

    def seconds(self, full):
        return self.options.seconds or (2 if self.options.quick else full)

    def measure(self, contender, database, measure, *args, **kwargs):
        """`measure(project, ...)` in a new project of that contender, or None if it is left out."""
        wanted = contender.name.lower() in (self.options.only or CONTENDERS)
        if self.options.load and contender is not TICKWHEEL:
            wanted = False
        if not wanted or database not in contender.databases:
            return None
        with self.project(database, contender) as project:
            return measure(project, *args, **kwargs)

    @contextmanager
    def project(self, database, contender=TICKWHEEL, **site_options):
        """A migrated project with a database of its own. Further keywords are those of `Site`."""
        executable = sys.executable if contender is TICKWHEEL else self.peers_python
        with (
            scratch_database(self.url(database)) if database in SERVERS else nullcontext() as url,
            Redis() if contender.needs_worker else nullcontext() as broker,
            Project(contender, database, url, broker, executable=executable, **site_options) as project,
        ):
            yield project

    def server(self, database):
        if database not in self.servers:
            self.servers[database] = self.enter_context(SERVERS[database](fsync=True))
        return self.servers[database]

    def url(self, database):
        if database not in self.urls:
            server = self.server(database)
            delay = self.options.delay
            port = self.enter_context(proxy.delayed(server.port, delay)) if delay else server.port
            self.urls[database] = server.url.replace(f":{server.port}/", f":{port}/")
        return self.urls[database]

    @cached_property
    def peers_python(self):
        """The peers need other versions of Django and its libraries, so they are installed apart."""
        python, installed = PEERS_FOLDER / "bin/python", PEERS_FOLDER / "installed"
        wanted = "\n".join(PEER_PACKAGES)
        if not installed.exists() or installed.read_text() != wanted:
            say(f"  installing the peers into {PEERS_FOLDER.name}")
            venv.create(PEERS_FOLDER, clear=True, symlinks=True, with_pip=True)
            pip = [python, "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, *PEER_PACKAGES], check=True, stdout=sys.stderr)
            installed.write_text(wanted)
        self.peers_used = True
        return python

    def describe(self):
        parts = [
            f"{os.cpu_count()} cores ({platform.machine()})",
            f"Python {platform.python_version()}",
            f"Django {version('Django')}",
        ]
        for name, server in self.servers.items():
            release = query(server.url, "SELECT version()")[0][0]
            parts.append(f"{release.partition(' (')[0] if name == 'postgres' else release} with fsync on")
            if self.options.delay:
                parts.append(f"behind a proxy (`SELECT 1` takes {round_trip(self.url(name)) * 1000:.1f} ms)")
        text = f"{', '.join(parts)}."
        if self.peers_used:
            shown = {*CONTENDERS, "django", "django-celery-beat"}
            found = distributions(path=map(str, PEERS_FOLDER.glob("lib/*/site-packages")))
            peers = sorted(f"{each.name} {each.version}" for each in found if each.name.lower() in shown)
            text += f" Peers: {', '.join(peers)}."
        return text + (" Run with --quick: sizes are cut down." if self.options.quick else "")
