"""Jobs, rates, checkpoints and debouncing on real nodes."""

import pytest

from tests.chaos.job_audit import crowds
from tests.processes.saas import open_saas
from tests.support.databases import scratch_database

pytestmark = pytest.mark.slow

TASKS = """
import asyncio


@register(queue="mail")
def metered():
    write("metered", run=current_run().id, began=time.time_ns() // 1000)


@register
def step(name):
    run = current_run()
    if run.last_checkpoint is None:
        run.checkpoint({"name": name})
        write("steps", name=name)
        while not run.stopping:
            time.sleep(0.01)
        raise RetryLater
    write("resumed", name=run.last_checkpoint["name"], attempt=run.attempt)


@register
async def async_step(name):
    run = current_run()
    if run.last_checkpoint is None:
        await run.acheckpoint({"name": name})
        write("steps", name=name)
        while not run.stopping:
            await asyncio.sleep(0.01)
        raise RetryLater
    write("resumed", name=run.last_checkpoint["name"], attempt=run.attempt)


def enqueue_steps(scheduler):
    scheduler.enqueue(step, ["plain"])
    scheduler.enqueue(async_step, ["async"])
    scheduler.enqueue(step, ["isolated"], isolated=True)
    scheduler.enqueue(async_step, ["isolated async"], isolated=True)
    scheduler.enqueue(step, ["fresh"], fresh_process=True)
    scheduler.add("step", step, args=["task"], at=timezone.now())
"""
STEPS = ["async", "fresh", "isolated", "isolated async", "plain", "task"]

IN_MEMORY = """
from django_tickwheel import Scheduler

private = Scheduler("memory")
enqueue_steps(private)
for name in ("steps", "resumed"):
    with private:
        while not os.path.exists(name) or len(Path(name).read_text().splitlines()) < 6:
            time.sleep(0.02)
"""

RACER = """
from shop.tasks import *

write("racers")
while len(Path("racers").read_text().splitlines()) < 3:
    time.sleep(0.001)
for customer in range(20):
    with transaction.atomic():
        reindex_soon(customer, timedelta(hours=1))
    reindex_soon(customer + 20, timedelta(hours=1))
"""


@pytest.fixture(scope="module")
def shared_saas(postgres):
    with scratch_database(postgres.url) as url, open_saas(url, TASKS) as saas:
        saas.start_nodes(2)
        yield saas


@pytest.fixture
def saas(shared_saas):
    for name in ("steps", "resumed", "indexed"):
        (shared_saas.site.root / name).unlink(missing_ok=True)
    return shared_saas


def resumed(saas):
    return sorted((line.name, line.attempt) for line in saas.written("resumed"))


def test_a_rate_holds_over_two_nodes(saas):
    saas.do("scheduler.enqueue_many([{'function': metered}] * 25)")
    saas.finish_jobs()

    started = "(extract(epoch FROM started_at) * 1000000)::bigint"
    recorded = dict(saas.site.sql(f"SELECT id, {started} FROM tickwheel_taskrun"))
    starts = [(recorded[line.run], line.began) for line in saas.written("metered")]
    assert len(starts) == 25
    assert crowds(starts, 10) == []


def test_a_job_commits_with_its_caller_and_keeps_its_idempotency_key(saas):
    saas.set_trap("busy mailer")
    saas.do(
        "with transaction.atomic():\n"
        "    sign_up('never@example.com')\n"
        "    transaction.set_rollback(True)\n"
        "sign_up('ada@example.com')"
    )
    saas.finish_jobs()

    rows = saas.site.sql("SELECT id, status FROM tickwheel_taskrun WHERE function ~ 'welcome' ORDER BY id")
    assert [status for _, status in rows] == ["deferred", "succeeded"]
    assert [(mail.email, mail.key) for mail in saas.written("mails")] == [("ada@example.com", rows[0][0])] * 2


def test_every_kind_of_run_sees_a_deploy_and_goes_on_from_its_checkpoint(saas):
    saas.do("enqueue_steps(scheduler)")
    saas.until(lambda: len(saas.written("steps")) == len(STEPS))
    saas.deploy()
    saas.until(lambda: len(resumed(saas)) == len(STEPS))

    assert resumed(saas) == [(name, 2) for name in STEPS]


def test_on_memory_storage_a_checkpoint_outlives_a_stop(saas):
    saas.do(IN_MEMORY)

    assert resumed(saas) == [(name, 2) for name in STEPS]


def test_callers_that_race_to_debounce_leave_one_task_for_each_key(saas):
    for racer in [saas.site.start_python(RACER) for _ in range(3)]:
        assert racer.wait(60) == 0, racer.output()
    assert saas.site.sql("SELECT count(*) FROM tickwheel_periodictask WHERE key ~ 'reindex'") == [(40,)]
    assert saas.written("indexed") == []

    saas.do("for customer in range(40): reindex_soon(customer, timedelta(0))")
    saas.until(lambda: len(saas.written("indexed")) >= 40)
    assert sorted(line.customer for line in saas.written("indexed")) == list(range(40))


def test_a_change_while_the_debounced_function_runs_gets_one_run_after_it(saas):
    def statuses():
        rows = saas.site.sql("SELECT status FROM tickwheel_taskrun WHERE task_key = 'reindex-99' ORDER BY id")
        return [status for (status,) in rows]

    saas.set_trap("indexing")
    saas.do("reindex_soon(99, timedelta(0))")
    with saas.trapped():
        for expected in (["running", "queued"], ["running", "cancelled", "queued"]):
            saas.do("reindex_soon(99, timedelta(seconds=0.1))")
            saas.until(lambda expected=expected: statuses() == expected)
    saas.until(lambda: statuses() == ["succeeded", "cancelled", "succeeded"])

    first, second = saas.written("indexed")
    assert first.ended <= second.began
