import importlib.util

import pytest

from tests.support.site import Site, scratch_database
from tests.support.tools import unavailable
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SETTINGS = """
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "orgs.Org", "orgs.Domain"
SHARED_APPS = ["django_tenants", "django.contrib.contenttypes", "orgs", "django_tickwheel", "shop"]
TENANT_APPS = ["shop"]
INSTALLED_APPS = SHARED_APPS
ROOT_URLCONF = "orgs.urls"
TICKWHEEL = {"WORKERS": 1}
"""

FILES = {
    "orgs/__init__.py": "",
    "orgs/urls.py": "urlpatterns = []",
    "orgs/models.py": """
        from django_tenants.models import DomainMixin, TenantMixin

        class Org(TenantMixin): ...
        class Domain(DomainMixin): ...
    """,
    "shop/models.py": """
        from django.db import models

        class Note(models.Model):
            text = models.TextField()
    """,
}

TASKS = """
from asgiref.sync import sync_to_async
from django.db import connection

from django_tickwheel import register
from orgs.models import Org
from shop.models import Note


@register
def write(tenant=None):
    if tenant:
        connection.set_tenant(Org.objects.get(schema_name=tenant))
    Note.objects.create(text=tenant or "public")


@register
async def write_from_loop(tenant=None):
    await sync_to_async(write)(tenant)
"""

PREPARE = """
from django.core.management import call_command
from django_tickwheel import scheduler
from orgs.models import Org

call_command("migrate")
Org(schema_name="north").save(verbosity=0)
"""

RUN_IN_TURN = """
import time
from django.utils import timezone
from django_tickwheel import scheduler
from django_tickwheel.models import TaskRun

for function, isolated in [("write", False), ("write", True), ("write_from_loop", False)]:
    for tenant in ("north", None):
        key = f"{function}-{isolated}-{tenant}"
        scheduler.add(key, f"shop.tasks.{function}", args=[tenant], isolated=isolated, at=timezone.now())
        while not TaskRun.objects.filter(task_key=key, finished_at__isnull=False).exists():
            time.sleep(0.02)
"""


def test_the_tenant_that_one_run_chose_does_not_reach_the_next(postgres):
    if not importlib.util.find_spec("django_tenants"):
        unavailable("django-tenants")
    with (
        scratch_database(postgres.url) as url,
        Site(TASKS, settings=SETTINGS, files=FILES, database_url=url, migrate=False) as site,
    ):
        site.manage("makemigrations", "orgs", "shop")
        site.python(PREPARE)
        node = site.start_node()
        driver = site.start_python(RUN_IN_TURN)
        wait_until(lambda: not driver.running, 40, explain=node.output)
        assert driver.wait() == 0, driver.output()

        for schema in ("public", "north"):
            assert site.sql(f"SELECT text FROM {schema}.shop_note") == [(schema,)] * 3
