"""A real site with a live scheduler and a strict CSP, and Chromium to visit it."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import free_port, is_listening
from tests.support.site import Site, scratch_database
from tests.support.tools import require_program
from tests.support.waiting import wait_until

TASKS = '''
import pathlib, time
from django_tickwheel import current_run, periodic, register

@register(queue="mail", retries=2, priority=5, critical=True)
def greet(name: str, times: int = 1):
    """Say hello."""
    print(f"Hello {name}! " * times)

@periodic(cron="0 0 1 1 *", key="crawl")
def crawl():
    run = current_run()
    for step in (1, 2):
        print(f"Page {step}")
        run.progress(step, 3)
        while not run.cancel_requested and not pathlib.Path(f"step-{step}").exists():
            time.sleep(0.05)
'''
CSP = """
def strict(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response
    return middleware
"""
MODELS = """
from django.contrib import admin
from django.db import models

class Report(models.Model):
    task = models.ForeignKey("tickwheel.PeriodicTask", models.CASCADE, db_constraint=False)

class Contract(models.Model):
    task = models.ForeignKey("tickwheel.PeriodicTask", models.PROTECT, db_constraint=False)

@admin.register(Report)
class ReportAdmin(admin.ModelAdmin):
    def has_delete_permission(self, request, obj=None):
        return obj is None or obj.task.key != "kept"
"""
SETTINGS = """
TIME_ZONE = "America/New_York"
TICKWHEEL = {"QUEUES": {"mail": {"limit": 3}}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
SERVE = """
from django.contrib.auth.models import User
from django.core.management import call_command
User.objects.create_superuser("admin", password="secret")
from django_tickwheel import scheduler
from shop.models import Contract, Report
for key, model in (("free", Report), ("kept", Report), ("bound", Contract), ("k" * 200, Report)):
    task = scheduler.add(key, "shop.tasks.greet", args=["Cy"], cron="0 9 1 * *", name=key.upper())
    model.objects.create(task_id=task.id)
call_command("runserver", "127.0.0.1:{port}", "--noreload")
"""


@pytest.fixture(scope="module")
def site():
    with serving('MIDDLEWARE += ["shop.csp.strict"]') as site:
        yield site


@contextmanager
def serving(settings, more_tasks=""):
    require_program("chromium")
    port = free_port()
    files = {"shop/csp.py": CSP, "shop/models.py": MODELS}
    tasks, settings = TASKS + more_tasks, SETTINGS + settings
    with scratch_database() as url, Site(tasks, settings=settings, files=files, database_url=url) as site:
        server, node = site.start_python(SERVE.format(port=port)), site.start_node()
        wait_until(lambda: is_listening(port), 60, explain=server.output)
        wait_until(
            lambda: site.sql("SELECT 1 FROM tickwheel_periodictask WHERE declared_in > ''"),
            60,
            explain=node.output,
        )
        site.url = f"http://127.0.0.1:{port}/admin/tickwheel/"
        yield site


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def log_in(site, browser):
    complaints = []

    def note(message):
        if message.type == "error" and "favicon" not in message.location["url"]:
            complaints.append(message.text)

    def open_page(path, **options):
        page = browser.new_context(base_url=site.url, **options).new_page()
        page.on("console", note)
        page.on("pageerror", complaints.append)
        page.goto(path)
        enter_password(page)
        page.wait_for_url(site.url + path)
        return page

    open_page.complaints = complaints
    yield open_page
    for context in browser.contexts:
        context.close()
    assert complaints == []


def enter_password(page):
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").first.fill("secret")
    page.get_by_role("button", name="Log in").click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
