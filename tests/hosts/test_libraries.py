"""Sites that use a library which changes how Python or the ORM works."""

import importlib.util

import pytest

from tests.processes import test_tenants
from tests.support.servers import Postgres, Redis
from tests.support.site import Site
from tests.support.tools import require, unavailable

pytestmark = pytest.mark.slow

PATCH = "from gevent import monkey; monkey.patch_all()\n"

GEVENT_TASKS = """
import asyncio
from django_tickwheel import periodic


@periodic(at="2020-01-01")
async def nap():
    await asyncio.sleep(0.01)
    print("Rested")
"""

CACHED_READS = """
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import connection
from django_tickwheel.models import PeriodicTask, TaskRun

call_command("migrate", verbosity=0)
for model in (Group, PeriodicTask, TaskRun):
    connection.queries_log.clear()
    model.objects.count(), model.objects.count()
    print(len(connection.queries))
"""

ADD_TENANT = """
from django.core.checks import run_checks
from django.core.management import call_command
from django.conf import settings
from orgs.models import Org

call_command("migrate", verbosity=0)
Org(schema_name="north").save(verbosity=0)
for _ in range(2):
    print(*sorted(each.id for each in run_checks(databases=["default"]) if "tickwheel" in each.id))
    settings.TENANT_APPS = ["shop"]
"""


def need(module):
    if not importlib.util.find_spec(module):
        unavailable(module)


def test_a_node_leaves_out_the_patches_of_gevent():
    need("gevent")
    with Site(GEVENT_TASKS) as site:
        site.write("manage.py", PATCH + (site.root / "manage.py").read_text())
        node = site.start_node()
        node.wait_for("Rested")
        assert node.stop() == 0, node.output()

        refused = site.manage("shell", "-c", "import django_tickwheel as t; t.scheduler.start()", check=False)
        assert "Run `manage.py runscheduler` as a process of its own" in refused.stderr


def test_cacheops_caches_all_but_our_models():
    need("cacheops")
    require(Redis)
    with Redis() as redis:
        settings = f"CACHEOPS_REDIS = {redis.url!r}\nCACHEOPS = {{'*.*': {{'ops': 'all', 'timeout': 60}}}}"
        with Site(settings=settings, apps=["cacheops", "django_tickwheel"], migrate=False) as site:
            assert site.python(CACHED_READS).split() == ["1", "2", "2"]


def test_cachalot_caches_all_but_our_models():
    need("cachalot")
    with Site(apps=["cachalot", "django_tickwheel"], migrate=False) as site:
        assert site.python(CACHED_READS).split() == ["1", "2", "2"]


def test_tables_in_a_tenants_schema_are_refused():
    need("django_tenants")
    require(Postgres)
    settings = test_tenants.SETTINGS + "TENANT_APPS += ['django_tickwheel']"
    with (
        Postgres() as server,
        Site(settings=settings, files=test_tenants.FILES, database_url=server.url, migrate=False) as site,
    ):
        site.manage("makemigrations", "orgs", "shop")
        assert site.python(ADD_TENANT).splitlines() == ["tickwheel.E013 tickwheel.W017", "tickwheel.E013"]
        refused = site.manage("runscheduler", check=False, timeout=30)
        assert refused.returncode and "The schema 'north' has" in refused.stderr
        assert "Traceback" not in refused.stderr
