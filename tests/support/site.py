"""A real, throwaway Django project, driven from outside as its users would drive it.

with scratch_database() as url, Site(TASKS, database_url=url) as site:
    site.python("from django_tickwheel import scheduler; scheduler.add(...)")
    node = site.start_node()
    wait_until(lambda: site.lines("ran.log"), explain=node.output)
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import environ

from tests.support.databases import query, scratch_database
from tests.support.waiting import wait_until

__all__ = ["Process", "Site", "scratch_database"]

# These configure the test suite, and must not reach the project.
SUITE_VARIABLES = {"DJANGO_SETTINGS_MODULE", "DATABASE_URL", "TEST_DATABASE_NAME", "TEST_VARIANT"}


class Process:
    """A background process, with stdout and stderr in one file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options
            )
        self.pid = self.process.pid

    @property
    def running(self):
        return self.process.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, text, timeout=30):
        wait_until(lambda: text in self.output(), timeout, explain=self.output)

    def send_signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=30):
        """The exit status."""
        return self.process.wait(timeout)

    def stop(self, timeout=30):
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        return self.wait()


class Site:
    """`startproject mysite`, plus an app `shop` whose tasks.py is `tasks`.

    `settings` is text to append to settings.py, and `files` maps further paths to their text; models in
    "shop/models.py" get their tables. Every process runs in `root`, with the Python at `executable`.
    """

    def __init__(
        self,
        tasks="",
        *,
        settings="",
        database_url=None,
        files=None,
        apps=("django_tickwheel", "shop"),
        migrate=True,
        executable=sys.executable,
    ):
        self.files = {"shop/__init__.py": "", "shop/tasks.py": tasks, **(files or {})}
        self.settings = f"INSTALLED_APPS += {list(apps)!r}\n"
        if database_url:
            self.settings += f"DATABASES['default'] = {environ.Env.db_url_config(database_url)!r}\n"
        self.settings += dedent(settings)
        self.database_url = database_url
        self.migrate = migrate
        self.executable = str(executable)
        self.processes = []

    def __enter__(self):
        self.root = Path(tempfile.mkdtemp(prefix="tickwheel-site-"))
        self.database_url = self.database_url or f"sqlite:///{self.root / 'db.sqlite3'}"
        try:
            self.run("-m", "django", "startproject", "mysite", ".")
            self.add_settings(self.settings)
            for path, text in self.files.items():
                self.write(path, text)
            if self.migrate:
                self.manage("migrate", "--run-syncdb", "--skip-checks")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.root, ignore_errors=True)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text))
        # Python would miss an edit of the same length within the same second.
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)

    def add_settings(self, text):
        with (self.root / "mysite/settings.py").open("a") as file:
            file.write(f"\n{dedent(text)}\n")

    def lines(self, path):
        """The lines of a file that the project writes: none until it exists."""
        file = self.root / path
        return file.read_text().splitlines() if file.exists() else []

    def sql(self, statement):
        """The rows of one statement, without the cost of starting Django."""
        return query(self.database_url, statement)

    def manage(self, *args, **options):
        """Run a management command and return the `CompletedProcess`. Options are those of `run`."""
        return self.run("manage.py", *args, **options)

    def python(self, code, **options):
        """Run code with Django set up, and return what it printed."""
        return self.run("-c", with_django(code), **options).stdout.strip()

    def start_node(self, *args, env=None):
        return self.start("manage.py", "runscheduler", *args, env=env)

    def start_python(self, code, env=None):
        return self.start("-c", with_django(code), env=env)

    def run(self, *args, env=None, check=True, timeout=90, input=""):
        done = subprocess.run(
            [self.executable, *map(str, args)],
            cwd=self.root,
            env=environment(env),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(f"{args} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def start(self, *args, env=None):
        """Start Python with these arguments. It is killed, at the latest, when the site closes."""
        log = self.root / f"process-{len(self.processes) + 1}.log"
        process = Process([self.executable, *map(str, args)], log, cwd=self.root, env=environment(env))
        self.processes.append(process)
        return process


def environment(extra):
    inherited = {name: value for name, value in os.environ.items() if name not in SUITE_VARIABLES}
    # Without cached bytecode, every process would spend a second compiling Django.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return inherited | {"PYTHONUNBUFFERED": "1"} | (extra or {})


def with_django(code):
    setup = "import os, django; os.environ['DJANGO_SETTINGS_MODULE'] = 'mysite.settings'; django.setup()"
    return f"{setup}\n{dedent(code)}"
