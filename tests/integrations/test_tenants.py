import json

import pytest

from tests.processes.test_tenants import FILES, SETTINGS
from tests.support.servers import Postgres
from tests.support.site import Site
from tests.support.tools import require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ADMIN = """
SHARED_APPS += ["django.contrib." + name for name in ("admin", "auth", "messages", "sessions")]
"""

TASKS = """
import asyncio

from asgiref.sync import sync_to_async
from celery import Celery
from django.db import connection

from django_tickwheel import current_run, register, scheduler
from django_tickwheel.integrations.tenants import TenantThreadPool
from orgs.models import Org
from shop.models import Note

pool = TenantThreadPool(1)
app = Celery(broker="memory://")
app.conf.task_always_eager = True


@register
def write(text):
    current_run().checkpoint(text)
    Note.objects.create(text=text)
    return isinstance(connection.tenant, Org) and connection.tenant.schema_name


@register
async def write_from_loop(text):
    for _ in range(3):
        await Note.objects.acreate(text=text)
        await asyncio.sleep(0.02)
    return isinstance(connection.tenant, Org) and connection.tenant.schema_name


@register
async def move_south():
    await sync_to_async(lambda: connection.set_schema("south"))()
    await write_from_loop("south")


def ask_schema():
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_schema")
        return cursor.fetchone()[0]


@register
def ask_from_pool(expected):
    return [pool.submit(ask_schema).result()]


@register
async def ask_from_threads(expected):
    return [await asyncio.to_thread(ask_schema), await sync_to_async(ask_schema, thread_sensitive=False)()]


@register
@app.task
def ask_from_celery(expected):
    return [ask_schema()]


@register
def fan_out(text):
    scheduler.enqueue(write, [text])
"""

PREPARE = """
from django.core.management import call_command
from django.db import connection
from django_tenants.utils import schema_context, tenant_context
from django_tickwheel import scheduler
from django_tickwheel.testing import Simulation
from orgs.models import Org
from shop.models import Note
from shop.tasks import *

call_command("makemigrations", "orgs", "shop")
call_command("migrate")
orgs = {name: Org(schema_name=name) for name in ("north", "south", "deleted", "reused", "dropped")}
for org in orgs.values():
    org.save(verbosity=0)

with Simulation() as simulation:
    with tenant_context(orgs["north"]):
        scheduler.enqueue_many([{"function": each, "args": ["north"]} for each in (write, write_from_loop)])
    with tenant_context(orgs["south"]):
        assert [run.result for run in simulation.advance()] == ["north", "north"]
        assert connection.tenant is orgs["south"] and not Note.objects.exists()

# There are more coroutines than threads for their queries, so runs of different tenants share threads.
for _ in range(8):
    for name in ("north", "public", "south"):
        with schema_context(name):
            scheduler.enqueue(write_from_loop, [name])
for name in ("north", "public", "south"):
    with schema_context(name):
        scheduler.add(name, write, args=[name], at="2020-01-01")
        scheduler.enqueue(fan_out, [name])
        for function in (write, write_from_loop):
            scheduler.enqueue(function, [name], isolated=True)
        for function in (ask_from_pool, ask_from_threads, ask_from_celery):
            scheduler.enqueue(function, [name])
scheduler.enqueue(move_south)

for name in ("deleted", "reused", "dropped"):
    with tenant_context(orgs[name]):
        for function in (write, write_from_loop, ask_from_celery):
            scheduler.enqueue(function, [name], retries=int(name != "dropped"))
orgs["deleted"].delete()
orgs["reused"].delete(force_drop=True)
Org(schema_name="reused").save(verbosity=0)
connection.cursor().execute("DROP SCHEMA dropped CASCADE")
"""


REACH = """
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.db import transaction
from django.http import Http404
from django.test import RequestFactory
from django_tenants.utils import schema_context
from django_tickwheel import InvalidTask, RunNotFound, TaskNotFound, scheduler
from django_tickwheel.models import PeriodicTask, TaskRun
from pytest import raises
from shop.tasks import write

request = RequestFactory().get("/")
request.user = User(is_staff=True, is_superuser=True)
admins = [each for model, each in admin.site._registry.items() if model._meta.app_label == "tickwheel"]
task = PeriodicTask.objects.filter(key="north")

with transaction.atomic():
    with schema_context("north"):
        job = scheduler.enqueue(write, ["north"], delay="1h")
        scheduler.reset("north", write, args=["own"], interval="1h")
    with schema_context("south"):
        assert not run_checks(tags=["tickwheel_storage"])
        assert set(scheduler.state()) == {"south", "public"}
        for call in (scheduler.get, scheduler.upcoming, scheduler.pause, scheduler.run_now, scheduler.remove):
            raises(TaskNotFound, call, "north")
        for call in (scheduler.cancel, scheduler.run_again):
            raises(RunNotFound, call, job.id)
            raises(InvalidTask, call, TaskRun.objects.get(task_key="north").id)
        for call in (scheduler.add, scheduler.reset):
            raises(InvalidTask, call, "north", write, args=["south"], interval="1h")
        raises(InvalidTask, task.update, args=["south"])
        raises(InvalidTask, task.delete)
        for each in admins:
            assert not each.has_module_permission(request)
            for pattern in each.urls:
                raises(Http404, pattern.callback, request)
    assert len(admins) == 6 and all(each.has_module_permission(request) for each in admins)
    assert task.get().args == ["own"]
    scheduler.remove("north")
    orphan = TaskRun.objects.get(task_key="north").id
    with schema_context("south"):
        for call in (scheduler.cancel, scheduler.run_again):
            raises(RunNotFound, call, orphan)
    assert scheduler.cancel(orphan).id == orphan
    transaction.set_rollback(True)
"""

RESULTS = """
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import override_settings
from django_tasks.exceptions import TaskResultDoesNotExist
from django_tenants.utils import schema_context
from pytest import raises

backends = {"default": {"BACKEND": "django_tickwheel.backend.Backend"}}
with override_settings(TASKS=backends), transaction.atomic():
    from shop.jobs import echo

    with schema_context("north"):
        result = echo.enqueue("own")
        assert echo.get_result(result.id).args == ["own"]
    with schema_context("south"):
        for call in (echo.get_result, async_to_sync(echo.aget_result)):
            raises(TaskResultDoesNotExist, call, result.id)
    assert echo.get_result(result.id).args == ["own"]
    transaction.set_rollback(True)
"""

JOBS = {"shop/jobs.py": "from django_tasks import task\n@task\ndef echo(text): ..."}

IMPORT = """
from django.db import connection, transaction
from django_tenants.utils import schema_context
from django_tickwheel.importers.entry import Source
from django_tickwheel.importers.plan import Plan
from django.utils.timezone import now

TABLE = '''CREATE TABLE IF NOT EXISTS django_q_schedule AS SELECT 1 id, '' "name", 'shop.tasks.write' func,
    '' hook, '"x"' args, '' kwargs, 'H' schedule_type, 0 minutes, -1 repeats, now() next_run'''

with transaction.atomic():
    for schema, prefix in [("north", ""), ("north", ""), ("south", ""), ("south", "s:"), ("public", "p:")]:
        with schema_context(schema):
            connection.cursor().execute(TABLE)
            plan = Plan("django-q2", Source("default", now()), prefix=prefix)
            plan.apply()
            print(plan.entries[0].status.name)
    transaction.set_rollback(True)
"""


@pytest.fixture(scope="module")
def site():
    require(Postgres)
    with (
        Postgres() as server,
        Site(
            TASKS, settings=SETTINGS + ADMIN, files=FILES | JOBS, database_url=server.url, migrate=False
        ) as site,
    ):
        site.python(PREPARE)
        node = site.start_node("--processes", "1")
        waiting = "SELECT count(*) FROM tickwheel_taskrun WHERE finished_at IS NULL"
        tasks_run = "SELECT count(*) FROM tickwheel_taskrun WHERE task_id IS NOT NULL"
        wait_until(lambda: site.sql(tasks_run) + site.sql(waiting) == [(3,), (0,)], 60, explain=node.output)
        assert node.stop() == 0
        yield site


def test_each_run_writes_to_its_own_tenant(site):
    for schema, count in {"public": 30, "north": 34, "south": 33}.items():
        assert site.sql(f"SELECT text, count(*) FROM {schema}.shop_note GROUP BY text") == [(schema, count)]


def test_a_function_has_the_tenant_itself(site):
    rows = site.sql("SELECT args::text, result::text FROM tickwheel_taskrun WHERE task_key LIKE '%.write%'")
    results = {(json.loads(args)[0], json.loads(result)) for args, result in rows if result}
    assert results == {("north", "north"), ("south", "south"), ("public", False)}


def test_threads_and_sends_have_the_tenant_of_the_run_that_uses_them(site):
    rows = site.sql("SELECT args::text, result::text FROM tickwheel_taskrun WHERE task_key LIKE '%.ask_%'")
    answers = [set(json.loads(result)) == set(json.loads(args)) for args, result in rows if result]
    assert answers == [True] * 9


def test_one_tenant_cannot_reach_the_work_of_another(site):
    site.python(REACH)
    site.python(RESULTS)


def test_each_tenants_old_schedules_are_imported_for_that_tenant(site):
    assert site.python(IMPORT).split() == ["STORED", "PRESENT", "UNTRANSLATABLE", "STORED", "STORED"]


def test_a_run_whose_tenant_is_gone_fails(site):
    errors = site.sql("SELECT error FROM tickwheel_taskrun WHERE finished_at IS NOT NULL AND error <> ''")
    assert sorted(error.strip().rpartition(": ")[2] for (error,) in errors) == [
        *["Its tenant 'deleted' no longer exists."] * 3,
        *["Its tenant 'reused' no longer exists."] * 3,
        *["The tenant 'dropped' has no schema."] * 3,
    ]
    for schema in ("deleted", "reused"):
        assert site.sql(f"SELECT * FROM {schema}.shop_note") == []
