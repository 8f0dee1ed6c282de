"""One site for many tests, with nodes that are reused while their settings stay the same."""

import json
import subprocess
import time
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

from tests.processes import shop
from tests.support.site import Site, environment, with_django
from tests.support.waiting import wait_until

TICK = 200_000  # of a canary, in microseconds
SABOTAGED = "ALSO_IMPORT = 'sabotage'"


def now():
    return time.time_ns() // 1000


@contextmanager
def open_project(database_url):
    with Site(shop.TASKS, settings=shop.SETTINGS, database_url=database_url, files=shop.FILES) as site:
        command = [site.executable, "-c", with_django(shop.CONSOLE)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=site.root, env=environment(None), **pipes) as console:
            yield Project(site, console)


class Project:
    def __init__(self, site, console):
        self.site, self._console = site, console
        self._nodes = {}  # the settings of each

    def call(self, expression):
        """Evaluate it in a process that is no node. Times come back as microseconds."""
        print(expression, file=self._console.stdin, flush=True)
        answer = json.loads(self._console.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def nodes(self, *settings):
        """Have exactly these nodes at work: one for each piece of Python to append to the settings."""
        wanted = list(settings)
        for node, its in list(self._nodes.items()):
            if node.running and its in wanted:
                wanted.remove(its)
                continue
            node.kill()
            del self._nodes[node]
        for its in wanted:
            self._nodes[self.site.start_node(env={"MORE_SETTINGS": its})] = its
        pids = {node.pid for node in self._nodes}
        self.until(lambda: pids <= set(self.call("list(Node.objects.values_list('pid', flat=True))")))
        return list(self._nodes)

    def until(self, predicate):
        def explain():
            return "\n".join(node.output()[-3000:] for node in self._nodes)

        return wait_until(predicate, 40, interval=0.05, explain=explain)

    def add(self, key, function, **options):
        """Without a trigger it runs once, now."""
        when = "" if options.keys() & {"interval", "cron"} else "at=timezone.now(), "
        self.call(f"scheduler.add({key!r}, 'shop.tasks.{function}', {when}**{options!r})")

    def add_canary(self, key="canary", function="note", **options):
        self.add(key, function, **{"interval": TICK / 1e6, "misfire": "all", "overlap": "queue", **options})

    def touch(self, name):
        (self.site.root / name).touch()

    def release(self, key):
        self.touch(f"release-{key}")

    def written(self, name, key=None):
        lines = [SimpleNamespace(**json.loads(line)) for line in self.site.lines(name)]
        return [line for line in lines if key is None or line.key == key]

    def starts(self, key):
        return self.written("starts", key)

    def started(self, key, count=1):
        self.until(lambda: len(self.starts(key)) >= count)
        return self.starts(key)

    def catches_up(self, key="canary", seconds=0.0):
        """Wait until it has started an instant that is now this far ahead."""
        moment = now() + seconds * 1e6
        self.until(lambda: any(start.instant > moment for start in self.starts(key)))

    def runs(self, key):
        rows = f"TaskRun.objects.filter(task_key={key!r}).order_by('scheduled_for', 'attempt').values()"
        return [SimpleNamespace(**row) for row in self.call(f"list({rows})")]

    def statuses(self, key):
        return [run.status for run in self.runs(key)]

    def ended(self, key):
        """Its first run, once that is over."""
        return self.until(lambda: [run for run in self.runs(key)[:1] if run.finished_at])[0]

    def assert_each_instant_once(self, key="canary", *, besides=()):
        """Its rows cover its grid with no gap or overlap, and each has succeeded, or is one of `besides`."""
        self.call(f"scheduler.pause({key!r})")
        self.until(lambda: "running" not in self.statuses(key))
        runs, starts = self.runs(key), self.starts(key)
        for run, following in pairwise(runs):
            assert following.scheduled_for == run.scheduled_for + run.instants * TICK
        # What was still waiting or unserved at the pause is not the fault's doing.
        runs = [run for run in runs if run.status != "queued" and "was paused" not in run.reason]
        assert {run.status for run in runs} - set(besides) == {"succeeded"}
        instants = {start.instant for start in starts}
        assert len(instants) == len(starts)
        assert all(start.at >= start.instant for start in starts)
        lost = {run.scheduled_for for run in runs if run.status == "lost"}
        assert instants - lost == {run.scheduled_for for run in runs if run.status == "succeeded"}

    def reset(self):
        """Only plain nodes with nothing left to do stay for the next test."""
        self.call("[scheduler.remove(t.key) for t in PeriodicTask.objects.filter(declared_in='')]")
        for node, settings in self._nodes.items():
            if settings:
                node.kill()
        self.nodes(*(settings for node, settings in self._nodes.items() if node.running))
        try:
            running = "TaskRun.objects.filter(status='running').exists()"
            wait_until(lambda: not (self._nodes and self.call(running)), 1)
        except AssertionError:
            self.nodes()
        self.call("TaskRun.objects.all().delete()")
        for name in ("starts", "ends", "struck", "hang"):
            (self.site.root / name).unlink(missing_ok=True)
