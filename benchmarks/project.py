"""One contender's Django project, and what its functions noted."""

import json
import time
from array import array
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import TICKWHEEL
from benchmarks.processes import kill_family
from tests.support.site import Site
from tests.support.waiting import wait_until

CHECKOUT = Path(__file__).resolve().parent.parent
FLUSH_WAIT = 0.3  # longer than the pause between two flushes in programs/notes.py
NOTE_BYTES = 16

# Tickwheel keeps startproject's database options. The peers get what Django's manual advises for speed.
PEER_SETTINGS = """
DATABASES["default"]["CONN_MAX_AGE"] = None
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
"""


class Start(NamedTuple):
    """Unix times: when a run was due, and when its function began."""

    due: float
    began: float

    @property
    def lateness(self):
        return self.began - self.due


class Project(Site):
    def __init__(self, contender, database, url, broker, settings="", **options):
        self.contender = contender
        self.database = database
        self.module = f"benchmarks.programs.{contender.program}"
        self.broker_url = broker and broker.url
        common = f"import sys\nsys.path.append({str(CHECKOUT)!r})\nDEBUG = False\n"
        if contender is TICKWHEEL:
            options["tasks"] = f"import {self.module}\n{options.get('tasks', '')}"
            common += "TICKWHEEL = {'STORAGE': 'memory'}\n" if database == "memory" else ""
        else:
            common += PEER_SETTINGS + contender.settings
        options.setdefault("apps", contender.apps)
        super().__init__(settings=common + settings, database_url=url, **options)

    def __enter__(self):
        super().__enter__()
        url = None if self.database == "memory" else self.database_url
        self.add_settings(f"BENCHMARK_URL = {url!r}\nBENCHMARK_BROKER = {self.broker_url!r}")
        if self.contender.has_own_schema:
            self.call("install")
        return self

    def call(self, function, module=None, **arguments):
        """Call a function of the contender's program, or of `module`, in a new process. JSON comes back."""
        code = f"import json, {module or self.module} as m; print(json.dumps(m.{function}(**{arguments!r})))"
        return json.loads(self.python(code, timeout=900).splitlines()[-1])

    @contextmanager
    def serving(self, nodes=1, workers=None, **arguments):
        """Run the scheduler, with an empty record of starts. Yields its (first) process."""
        for file in self.note_files():
            file.unlink()
        if self.contender is TICKWHEEL:
            self.serving_now = [self.start_node() for _ in range(nodes)]
        elif self.contender.workers:
            workers = workers or self.contender.workers[0]
            self.serving_now = [
                self.start("manage.py", *workers.command.split()) for _ in range(workers.copies)
            ]
        else:
            roles = ["serve", "work"] if self.contender.needs_worker else ["serve"] * nodes
            self.serving_now = [
                self.start_python(f"import {self.module} as m; m.{role}(**{arguments!r})") for role in roles
            ]
        try:
            yield self.serving_now[0]
            self.check_alive()
        finally:
            for process in self.serving_now:
                kill_family(process)

    def check_alive(self):
        for process in self.serving_now:
            if not process.running:
                raise RuntimeError(f"{self.contender.name} stopped:\n{process.output()[-5000:]}")

    def note_files(self, name="starts"):
        return list(self.root.glob(f"{name}-*.bin"))

    def count_starts(self, name="starts"):
        """This reads no note, so it takes next to nothing from what is being measured."""
        return sum(file.stat().st_size for file in self.note_files(name)) // NOTE_BYTES

    def wait_for_starts(self, count, timeout=180):
        def enough():
            self.check_alive()
            return self.count_starts() >= count

        wait_until(enough, timeout, interval=0.1, explain=lambda: self.serving_now[0].output()[-5000:])
        return self.starts()

    def starts_after(self, moment):
        """Sleep until that Unix time, and return every start so far."""
        time.sleep(max(0, moment + FLUSH_WAIT - time.time()))
        return self.starts()

    def starts(self, name="starts"):
        contents = [file.read_bytes() for file in self.note_files(name)]
        numbers = array("d", b"".join(data[: len(data) - len(data) % NOTE_BYTES] for data in contents))
        return list(map(Start, numbers[::2], numbers[1::2]))
