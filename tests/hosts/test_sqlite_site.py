import pytest

from tests.support.site import Site

pytestmark = pytest.mark.slow

SETTINGS = """
DATABASES["default"]["ATOMIC_REQUESTS"] = True
ROOT_URLCONF, ALLOWED_HOSTS = "shop.urls", ["*"]
"""

TASKS = """
import time
from django.contrib.auth.models import Group
from django.db import transaction
from django_tickwheel import periodic, register


@periodic(key="tick", interval="20ms")
def tick(): ...


@register
@transaction.atomic
def count():
    group = Group.objects.select_for_update().get(pk=1)
    time.sleep(0.01)
    group.name = str(int(group.name) + 1)
    group.save()
"""

URLS = """
import sqlite3, threading, time
from contextlib import closing
from django.contrib import admin
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.urls import path

everyone = threading.Barrier(8, timeout=20)


def wait_for_a_run():
    with closing(sqlite3.connect("db.sqlite3")) as database:
        newest = lambda: database.execute("SELECT max(id) FROM tickwheel_taskrun").fetchone()
        before = newest()
        while newest() == before:
            time.sleep(0.01)


def read(request, beside_node):
    Group.objects.count()
    everyone.wait()
    if beside_node:
        wait_for_a_run()
    return HttpResponse()


def write(request, name):
    if not Group.objects.filter(name=name).exists():
        wait_for_a_run()
        Group.objects.create(name=name)
    return HttpResponse()


urlpatterns = [path("read/<int:beside_node>", read), path("write/<name>", write)]
urlpatterns += [path("admin/", admin.site.urls)]
"""

VISIT = """
from concurrent.futures import ThreadPoolExecutor
from django.contrib.auth.models import Group, User
from django.test import Client

def visit(pages, data=None, user=None):
    clients = [Client() for _ in range(8)]
    for client in clients if user else ():
        client.force_login(user)

    def one(number):
        client = clients[number]
        send = client.post if data or number % 2 else client.get
        return send(pages.format(number), data and data(number)).status_code

    with ThreadPoolExecutor(8) as threads:
        print(*set(threads.map(one, range(8))))
"""

BESIDE_A_NODE = """
import time
from django_tickwheel import scheduler
from django_tickwheel.models import TaskRun

Group.objects.create(pk=1, name="0")
visit("/read/1")
visit("/write/view-{}")
staff = User.objects.create_superuser("staff")
visit("/admin/auth/group/add/", lambda number: {"name": f"admin-{number}"}, staff)
task = scheduler.get("tick")
for _ in range(5):
    client = Client()
    client.force_login(staff)
    for action in ("pause", "resume"):
        chosen = {"action": f"{action}_selected", "_selected_action": task.id}
        assert client.post("/admin/tickwheel/periodictask/", chosen).status_code == 302
        assert scheduler.get("tick").state == {"pause": "paused", "resume": "active"}[action]
jobs = [scheduler.enqueue("shop.tasks.count").id for _ in range(16)]
while TaskRun.objects.filter(pk__in=jobs, finished_at=None).exists():
    time.sleep(0.05)
print(Group.objects.get(pk=1).name, Group.objects.count())
"""


def test_views_read_side_by_side_and_write_beside_a_busy_node():
    with Site(TASKS, settings=SETTINGS, files={"shop/urls.py": URLS}) as site:
        assert site.python(VISIT + "visit('/read/0')") == "200"
        node = site.start_node()
        node.wait_for("is running")
        assert site.python(VISIT + BESIDE_A_NODE).splitlines() == ["200", "200", "302", "16 17"]
        assert node.stop() == 0
