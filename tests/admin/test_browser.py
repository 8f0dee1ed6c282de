"""The main journeys, in Chromium, against a real site with a live scheduler and a strict CSP."""

import re
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.site import Site
from tests.support.tools import require_program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.browser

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
SETTINGS = """
MIDDLEWARE += ["shop.csp.strict"]
TICKWHEEL = {"QUEUES": {"mail": {"limit": 3}}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
SERVE = """
from django.contrib.auth.models import User
from django.core.management import call_command
User.objects.create_superuser("admin", password="secret")
call_command("runserver", "127.0.0.1:{port}", "--noreload")
"""


@pytest.fixture(scope="module")
def site():
    require_program("chromium")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Site(TASKS, settings=SETTINGS, files={"shop/csp.py": CSP}) as site:
        server, node = site.start_python(SERVE.format(port=port)), site.start_node()
        wait_until(listening, 60, explain=server.output)
        wait_until(lambda: site.sql("SELECT 1 FROM tickwheel_periodictask"), 60, explain=node.output)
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
        page = browser.new_page(base_url=site.url, **options)
        page.on("console", note)
        page.on("pageerror", complaints.append)
        page.goto(path)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").first.fill("secret")
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(site.url + path)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert complaints == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_add_a_task_run_it_and_pause_it(log_in):
    page = log_in("periodictask/add/")
    page.get_by_label("Key").fill("hello")
    page.get_by_text("Queue and priority").click()
    page.get_by_label("Priority").fill("-1")
    page.get_by_label("Function").select_option("shop.tasks.greet")
    expect(page.get_by_text("Say hello.", exact=True)).to_be_visible()
    expect(page.get_by_label("Queue", exact=True)).to_have_value("mail")
    expect(page.get_by_label("Critical")).to_be_checked()
    expect(page.get_by_label("Priority")).to_have_value("-1")
    page.locator("#id_arg_name").fill("<Ada>")
    page.get_by_label("Times", exact=True).fill("2")
    expect(page.get_by_label("Cron expression")).to_be_hidden()
    page.get_by_role("radio", name="Cron").check()
    expect(page.locator("#id_interval")).to_be_hidden()
    expect(page.get_by_label("Retries")).to_be_hidden()

    preview = page.locator("#tw-preview")
    page.get_by_label("Cron expression").fill("0 9 30 2 *")
    expect(preview).to_contain_text("never")
    page.get_by_label("Cron expression").fill("0 9 1 1 *")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(preview.locator("li")).to_have_text([re.compile("01-01 09:00 JST")] * 5)
    page.keyboard.press("Enter")

    press(page, "Run now: hello")
    page.get_by_role("link", name="Watch it").click()
    expect(page.locator("#tw-status")).to_have_text("Succeeded")
    expect(page.locator("#tw-output")).to_have_text("Hello <Ada>! Hello <Ada>!")

    expect(page.locator("#tw-details")).to_contain_text(re.compile(r"Queue\s*mail\s*Priority\s*-1"))
    page.locator("#tw-details").get_by_role("link", name="hello").click()
    page.get_by_text("Pause…").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("Not this year\n")
    expect(page.locator("#tw-audit")).to_contain_text("Not this year")
    press(page, "Resume")
    expect(page.locator("#tw-state")).to_have_text("Active")


def test_watch_a_run_cancel_it_and_run_it_again(site, log_in):
    overview = log_in("cluster/")
    expect(overview.locator("#tw-nodes")).to_contain_text("Live")
    overview.get_by_label("Runs at once").fill("7")
    overview.get_by_label("Limit of mail").fill("8")
    page = log_in("periodictask/")
    press(page, "Run now: crawl")
    page.get_by_role("link", name="Watch it").click()
    expect(page.locator("#tw-outcome")).to_contain_text("1 of 3")
    site.write("step-1", "")
    expect(page.locator("#tw-output")).to_contain_text("Page 2")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "2")

    expect(overview.locator("#tw-running")).to_contain_text("crawl")
    expect(overview.get_by_label("Runs at once")).to_have_value("7")  # a refresh spares what is being typed
    expect(overview.get_by_label("Limit of mail")).to_be_focused()
    overview.keyboard.type("0\n")
    expect(overview.get_by_text("“mail” now runs at most 80 at once")).to_be_visible()
    overview.get_by_label("Runs at once").fill("7")
    press(overview, "Set limit")
    expect(overview.get_by_text("The global limit is set.")).to_be_visible()

    press(page, "Cancel run")
    expect(page.locator("#tw-status")).to_have_text("Cancelled")
    site.write("step-2", "")
    press(page, "Run again")
    expect(page.locator("#tw-status")).to_have_text("Succeeded")


def test_on_a_phone_without_javascript(log_in):
    page = log_in("periodictask/add/", java_script_enabled=False, viewport={"width": 375, "height": 700})
    page.get_by_label("Function").select_option("shop.tasks.greet")
    press(page, "Show its arguments")
    page.get_by_label("Key").fill("plain")
    page.locator("#id_arg_name").fill("Bo")
    page.get_by_role("radio", name="Once").check()
    expect(page.locator("#id_interval")).to_be_hidden()
    page.locator("#id_at").fill("2099-05-01T10:00")
    press(page, "Update")
    expect(page.locator("#tw-preview")).to_contain_text("Once at 2099-05-01 10:00")
    press(page, "Save")
    press(page, "Pause: plain")
    expect(page.get_by_role("button", name="Resume: plain")).to_be_visible()

    for path in ("cluster/", "periodictask/", "periodictask/1/", "periodictask/add/", "taskrun/"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
