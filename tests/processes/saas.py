"""A team's day on PostgreSQL: deploys and freezes under billing and long jobs. The benchmarks play it too."""

import json
import signal
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests.chaos.job_audit import most_at_once
from tests.chaos.processes import descendants, send
from tests.processes import saas_source
from tests.support.site import Site
from tests.support.waiting import wait_until

FREEZES = ("between transactions", "before the checkpoint", "after the checkpoint")
OPEN_RUNS = "SELECT 1 FROM tickwheel_taskrun WHERE origin = 'job' AND status IN ('queued', 'running') LIMIT 1"


@contextmanager
def open_saas(database_url, tasks="", **tickwheel):
    """Keywords are added to the `TICKWHEEL` setting."""
    with Site(
        saas_source.TASKS + tasks,
        settings=f"{saas_source.SETTINGS}\nTICKWHEEL |= {tickwheel!r}",
        database_url=database_url,
        files={"shop/models.py": saas_source.MODELS},
    ) as site:
        yield Saas(site, tickwheel.get("LOST_AFTER", 30))


class Saas:
    def __init__(self, site, lost_after):
        self.site, self.lost_after, self.nodes = site, lost_after, []
        self.set_pace(0)

    def do(self, code):
        return self.site.python(f"from shop.tasks import *\n{code}")

    def until(self, predicate, timeout=120):
        def explain():
            return "\n".join(f"Running: {node.running}\n{node.output()[-2000:]}" for node in self.nodes)

        return wait_until(predicate, timeout, interval=0.05, explain=explain)

    def written(self, name):
        return [SimpleNamespace(**json.loads(line)) for line in self.site.lines(name)]

    def set_pace(self, seconds):
        """How long a charge or a statement takes from now on."""
        self.site.write("new-pace", str(seconds))
        (self.site.root / "new-pace").replace(self.site.root / "pace")

    def add_customers(self, count):
        self.site.sql(f"INSERT INTO shop_customer (email) SELECT '' FROM generate_series(1, {count})")

    def start_nodes(self, count):
        started = [self.site.start_node() for _ in range(count)]
        self.nodes += started
        self.until(lambda: {node.pid for node in started} <= self.live_pids())

    def live_pids(self):
        return {pid for (pid,) in self.site.sql("SELECT pid FROM tickwheel_node WHERE stopped_at IS NULL")}

    def deploy(self):
        """Replace the nodes one by one, each once its successor is up."""
        for old in list(self.nodes):
            self.start_nodes(1)
            assert old.stop(60) == 0, old.output()
            self.nodes.remove(old)

    def set_trap(self, name):
        self.site.write(f"trap-{name}", "")

    @contextmanager
    def trapped(self):
        """A function stays at its trap until the block ends."""
        self.until((self.site.root / "trapped").exists)
        yield
        (self.site.root / "trapped").unlink()

    @contextmanager
    def frozen(self, where):
        """Stop every process of the node that has the one running job, at that place in the job."""
        ((name, attempt),) = self.site.sql(
            "SELECT node, attempt FROM tickwheel_taskrun WHERE status = 'running'"
        )
        # An attempt that was just thawed is still finishing its batch, and must not take this trap.
        self.set_trap(f"{where} {attempt}")
        with self.trapped():
            (node,) = [node for node in self.nodes if f":{node.pid}:" in name]
            family = [node, *descendants(node)]
            for process in family:
                send(process, signal.SIGSTOP)
            try:
                yield
            finally:
                for process in family:
                    send(process, signal.SIGCONT)

    def finish_jobs(self):
        self.until(lambda: not self.site.sql(OPEN_RUNS), 600)

    def job_statuses(self):
        rows = self.site.sql("SELECT status FROM tickwheel_taskrun WHERE origin = 'job' ORDER BY id")
        return [status for (status,) in rows]

    def statements(self):
        return self.site.sql("SELECT customer, attempt FROM shop_statement ORDER BY customer")

    def writes_on(self):
        """Wait for a statement from the newest attempt, which must be running."""
        self.until(
            lambda: self.site.sql(
                "SELECT 1 FROM shop_statement JOIN tickwheel_taskrun USING (attempt) "
                "WHERE status = 'running' LIMIT 1"
            )
        )


def bill(saas, customers, *, pace, poll_every, polls=1, hurry=False):
    """Bill through three deploys, which are spread over the work, or with `hurry` come first."""
    saas.add_customers(customers)
    saas.set_pace(pace)
    saas.start_nodes(2)
    saas.do(
        f"for n in range({polls}):\n"
        f"    first = timezone.now() + timedelta(seconds=1 + n * {poll_every / polls})\n"
        f"    scheduler.add(f'poll-{{n}}', poll, interval={poll_every}, start_time=first)\n"
        "scheduler.add('billing', bill_everyone, at=timezone.now())"
    )
    for fifth in (1, 2, 3):
        mark = 1 if hurry else customers * fifth // 5
        saas.until(lambda mark=mark: len(saas.site.lines("charges")) >= mark)
        saas.deploy()
    left = customers - len(saas.site.lines("charges"))
    if hurry:
        saas.set_pace(0.01)
    saas.finish_jobs()
    charges = saas.written("charges")
    return SimpleNamespace(
        charged=sorted(charge.customer for charge in charges),
        at_once=most_at_once((charge.began, charge.ended) for charge in charges),
        seconds=max(charge.ended for charge in charges) - min(charge.began for charge in charges),
        left_after_deploys=left,
        polls=saas.written("polls"),
    )


def write_statements(saas, customers, function, *, pace, batch_size, freezes=(), **options):
    """Take a long job through three deploys and these freezes. Returns the seconds to each takeover."""
    saas.add_customers(customers)
    saas.set_pace(pace)
    saas.start_nodes(2)
    saas.do(f"scheduler.enqueue({function}, args=[{batch_size}], **{options!r})")
    for _ in range(3):
        saas.writes_on()
        saas.deploy()
    pauses = {}
    for where in freezes:
        saas.writes_on()
        attempts = len(saas.job_statuses())
        with saas.frozen(where):
            began = time.monotonic()
            if where == "after the checkpoint" and not saas.site.database_url.startswith("postgres"):
                # Its transaction holds the run's row, and only PostgreSQL lets another node end it.
                saas.until(lambda: len(saas.live_pids()) == 1)
                time.sleep(saas.lost_after / 2)
                assert len(saas.job_statuses()) == attempts
            else:
                saas.until(lambda attempts=attempts: len(saas.job_statuses()) > attempts)
                saas.writes_on()
                pauses[where] = time.monotonic() - began
        saas.until(lambda: len(saas.live_pids()) == 2)
    saas.set_pace(0)
    saas.finish_jobs()
    # A thawed attempt may still have a transaction open, and could commit it until its node has gone.
    for node in saas.nodes:
        assert node.stop(60) == 0, node.output()
    return pauses
