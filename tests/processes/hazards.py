"""Functions that could hurt a node or another run, and a project in which to run them."""

import subprocess
from contextlib import contextmanager, suppress
from itertools import count as count_from
from itertools import pairwise

import psutil
import pytest

from tests.processes import shop
from tests.processes.project import Project
from tests.support.site import Site, environment, with_django

TASKS = r"""
import atexit, contextlib, ctypes, gc, io, json, multiprocessing, os, resource, signal, subprocess, sys
import threading, time, weakref

from django.contrib.auth.models import Group
from django.db import connection

from django_tickwheel import current_run, register

forking = multiprocessing.get_context("fork")
kept = []


@register
def describe():
    note()
    print("Describing", current_run().key)
    return {
        "pid": os.getpid(),
        "on_main_thread": threading.current_thread() is threading.main_thread(),
        "directory": os.getcwd(),
        "tenant": getattr(connection, "tenant", None),
        "set_up_by": getattr(sys, "set_up_by", None),
    }


@register
async def note_in_loop():
    note()


@register
def nap():
    note()
    time.sleep(0.05)


@register
def wait_for_all():
    while not os.path.exists("release-all"):
        time.sleep(0.02)


@register
def spin():
    note()
    # Looking for the file gives up the GIL, so it is done rarely.
    while not released():
        for _ in range(3_000_000):
            pass


@register
def parse_json():
    text = json.dumps([{"id": 1, "name": "x" * 20, "tags": [1.5, 2, 3]}] * 350_000)
    note()
    while not released():
        json.loads(text)


@register
def hold_gil():
    note()
    # Opening a named pipe blocks until it has a writer, and PyDLL keeps the GIL during a call.
    while current_run().attempt == 1 and ctypes.PyDLL(None).open(b"gil-pipe", os.O_RDONLY) < 0:
        pass


@register
def crash(how):
    note()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if how == "segfault":
        read_address_zero()
    elif how == "exit":
        os._exit(3)
    signal.alarm(1)
    time.sleep(60)


def read_address_zero():
    ctypes.string_at(0)


@register
def hang_in_helper():
    wait_for_the_supplier()


def wait_for_the_supplier():
    time.sleep(600)


@register
def hoard():
    kept.append(b"x" * 200_000_000)
    return wait()


@register
def start_only_once():
    if "reactor" in kept:
        raise RuntimeError("The reactor cannot be restarted.")
    kept.append("reactor")
    signal.signal(signal.SIGUSR1, lambda *_: None)
    return describe()


@register
def run_script():
    subprocess.run(["sh", "-c", "echo copying; echo no space left >&2; exit 3"], check=True)


@register
def wait_beside_program():
    with subprocess.Popen(["sleep", "120"]) as program:
        wait()
        program.kill()


@register
def buffer_telemetry():
    atexit.register(write, "flushed", key=current_run().key)


@register
def fork_and_leave(how):
    pid = os.fork()
    if not pid:
        if how == "exit":
            sys.exit(0)
        return "from the fork"
    note()
    deadline = time.monotonic() + 8
    while time.monotonic() < deadline:
        if os.waitpid(pid, os.WNOHANG)[0]:
            return "the fork ended"
        time.sleep(0.02)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return "the fork lived on"


def sleep_once_ready(path):
    open(path, "w").close()
    time.sleep(8)
    open(f"{path}-survived", "w").close()


@register
def terminate_fork(how):
    path = f"ready-{current_run().id}"

    def wait_until_ready():
        while not os.path.exists(path):
            time.sleep(0.02)

    if how == "pool":
        with forking.Pool(2) as pool:
            pool.apply_async(sleep_once_ready, [path])
            wait_until_ready()
    else:
        helper = forking.Process(target=sleep_once_ready, args=[path])
        helper.start()
        wait_until_ready()
        helper.terminate()
        helper.join()
    return "survived" if os.path.exists(f"{path}-survived") else "terminated"


@register
def session_id():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@register
def ask_in_forks():
    answers = forking.Queue()
    together = forking.Barrier(3)

    def ask():
        try:
            together.wait(20)
            answers.put(session_id())
        except Exception as error:
            answers.put(repr(error))

    helpers = [forking.Process(target=ask) for _ in range(3)]
    for helper in helpers:
        helper.start()
    try:
        return [answers.get(timeout=20) for _ in helpers]
    finally:
        for helper in helpers:
            helper.kill()
            helper.join()


@register
def change_directory():
    os.chdir("shop")


@register
def choose_tenant():
    Group.objects.count()
    connection.tenant = "north"


@register
def redirect_output():
    with contextlib.redirect_stdout(io.StringIO()):
        wait()


class Report:
    pass


@register
def fail_with_large_local():
    # A busy process collects old cycles too seldom to rely on.
    gc.disable()
    report = Report()
    weakref.finalize(report, write, "freed", key=current_run().key)
    raise ValueError("The report is wrong.")


@register
def write_row(hold=False):
    if hold:
        wait()
    else:
        note()
    Group.objects.create(name=f"group-{current_run().id}")
"""

# Warnings go to a file of their own, so that tests can tell them from the node's other output.
SETTINGS = """
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {
        "console": {"class": "logging.StreamHandler", "level": "WARNING"},
        "file": {"class": "logging.FileHandler", "filename": BASE_DIR / "warnings", "level": "WARNING"},
    },
    "root": {"handlers": ["console", "file"]},
}
"""

wherever_functions_run = pytest.mark.parametrize("processes", [1, 0], ids=["in-worker", "in-node"])


def setting(**entries):
    """The settings of a node, as `Project.nodes` takes them."""
    return f"TICKWHEEL.update({entries!r})"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def open_hazards(database_url):
    options = {"settings": SETTINGS + shop.SETTINGS, "database_url": database_url, "files": shop.FILES}
    with Site(shop.TASKS + TASKS, **options) as site:
        command = [site.executable, "-c", with_django(shop.CONSOLE)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=site.root, env=environment(None), **pipes) as console:
            yield HazardProject(site, console)


class HazardProject(Project):
    def __init__(self, site, console):
        super().__init__(site, console)
        self._numbers = count_from(1)

    def run(self, function, **options):
        """Run the function once, now, and return the finished run."""
        key = f"{function}-{next(self._numbers)}"
        self.add(key, function, **options)
        return self.ended(key)

    def result(self, function, **options):
        run = self.run(function, **options)
        assert run.status == "succeeded", f"{run.reason}\n{run.error}"
        return run.result

    def add_many(self, prefix, count, function, at="timezone.now()"):
        """Add one-offs that are all due at the instant which the expression `at` gives."""
        spec = f"dict(key=f'{prefix}-{{n}}', function='shop.tasks.{function}', at=at)"
        self.call(f"bool(scheduler.add_many([{spec} for at in [{at}] for n in range({count})]))")

    def count_runs(self, **conditions):
        return self.call(f"TaskRun.objects.filter(**{conditions!r}).count()")

    def warnings(self):
        return self.site.lines("warnings")

    def assert_every_second_starts(self):
        """Add a one-second task. A node that reaches it a whole instant late leaves a gap."""
        self.add("every-second", "note", interval="1s", overlap="queue")
        instants = [start.instant for start in self.started("every-second", 4)]
        assert {later - earlier for earlier, later in pairwise(instants)} == {1_000_000}

    def reset(self):
        super().reset()
        for path in self.site.root.glob("release-*"):
            path.unlink()
        # Nodes keep the log open, so it is emptied rather than removed.
        for name in ("warnings", "flushed", "freed"):
            self.site.write(name, "")
