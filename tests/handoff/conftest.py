"""A real site whose node hands runs to real workers, and a node in this process."""

import json
from contextlib import contextmanager
from itertools import count

import pytest

from django_tickwheel import Scheduler
from django_tickwheel.functions import registry
from tests.handoff.in_process import gate
from tests.support.site import Site, scratch_database
from tests.support.waiting import wait_until

HELPERS = """
import pathlib, time
from django_tickwheel import register

def note(line):
    with open("ran.log", "a") as log:
        log.write(f"{line}\\n")

def hold(name):
    note(name)
    while not pathlib.Path(f"release-{name}").exists():
        time.sleep(0.02)
    return "released"

@register
def local(): ...
"""

# Starting Django for each step of a test would take most of its time.
CONSOLE = """
import itertools, json, pathlib, time
from django.utils.timezone import now
from django_tickwheel import scheduler
from django_tickwheel.models import TaskRun
for number in itertools.count():
    question = pathlib.Path(f"question-{number}")
    while not question.exists():
        time.sleep(0.01)
    pathlib.Path("answer").write_text(json.dumps(eval(question.read_text()), default=str))
    pathlib.Path("answer").rename(f"answer-{number}")
"""


class Shop:
    def __init__(self, site):
        self.site, self.numbers = site, count()
        self.console = site.start_python(CONSOLE)
        self.node = site.start_node()

    def ask(self, expression):
        number, root = next(self.numbers), self.site.root
        (root / "question").write_text(expression)
        (root / "question").rename(root / f"question-{number}")
        wait_until((root / f"answer-{number}").exists, 30, explain=self.console.output)
        return json.loads((root / f"answer-{number}").read_text())

    def add(self, key, function, **options):
        when = "" if "interval" in options else "at=now(), "
        self.ask(f"scheduler.add({key!r}, 'shop.tasks.{function}', {when}**{options!r})")

    def runs(self, key):
        return self.ask(f"list(TaskRun.objects.filter(task_key={key!r}).order_by('id').values())")

    def wait(self, key, condition):
        def explain():
            return "\n".join([str(self.runs(key)), *(each.output()[-3000:] for each in self.site.processes)])

        return wait_until(lambda: next(filter(condition, self.runs(key)), None), 30, explain=explain)

    def outcome(self, key):
        return self.wait(key, lambda run: run["finished_at"])

    def sent(self, key):
        return self.wait(key, lambda run: run["remote_id"])

    def begun(self, key):
        return self.wait(key, lambda run: "Started on worker" in run["output"])

    def cancel(self, run):
        self.ask(f"scheduler.cancel({run['id']})")

    def release(self, name):
        self.site.write(f"release-{name}", "")

    def times_run(self, name):
        return self.site.lines("ran.log").count(name)


@contextmanager
def open_shop(tasks, settings="", **options):
    settings += "\nTICKWHEEL = {'LOST_AFTER': '3s'}"
    with (
        scratch_database() as url,
        Site(HELPERS + tasks, settings=settings, database_url=url, **options) as site,
    ):
        yield Shop(site)


@pytest.fixture(params=["stop", "kill"])
def replace_node(request, shop):
    def replace():
        assert getattr(shop.node, request.param)() == (0 if request.param == "stop" else -9)
        shop.node = shop.site.start_node()

    return replace


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_by_path", dict(registry._by_path))
    monkeypatch.setattr(registry, "_by_target", dict(registry._by_target))


@pytest.fixture
def node():
    gate.clear()
    node, ended = Scheduler("memory"), {}
    node.observers.append(lambda runs: ended.update({run.key: run for run in runs}))
    node.ended, node.outcome = ended, lambda key: wait_until(lambda: ended.get(key), 30)
    with node:
        yield node
        gate.set()
        node.live_node.stop(now=True)
