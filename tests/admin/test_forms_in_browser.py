"""What only a browser shows of the forms: focus, Back, pickers and a preview that fails."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import free_port, is_listening
from tests.support.site import Site
from tests.support.tools import require_program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.browser

TASKS = '''
from datetime import date, timedelta
from decimal import Decimal
from django_tickwheel import Trigger, register, register_trigger

@register
def send_invoices(team: int, fee: Decimal = Decimal(0), since: date | None = None, api_token: str = ""):
    """Mail each customer their invoice."""

@register
def archive_team(team: int):
    pass

@register_trigger
class Tides(Trigger):
    type_name, config = "tides", ""

    @classmethod
    def from_config(cls, text):
        return cls()

    def next_after(self, instant):
        return instant + timedelta(hours=12, minutes=25)
'''
SETTINGS = """
TIME_ZONE = "America/Chicago"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
SERVE = """
from django.contrib.auth.models import User
from django.core.management import call_command
User.objects.create_superuser("admin", password="secret")
call_command("runserver", "127.0.0.1:{port}", "--noreload")
"""
CUSTOMER_PAGE = """
from django import forms
from django.contrib import admin
from django.http import HttpResponse
from django.urls import path
from django_tickwheel.forms import ScheduleField

class Reports(forms.Form):
    report = ScheduleField()
    reminder = ScheduleField(required=False, kinds=["daily", "weekly"])

def reports(request):
    form = Reports(request.GET or None)
    answer = form.cleaned_data if form.is_valid() else ""
    page = f"<!doctype html>{form.media}<form>{form}<button>Send</button></form>"
    return HttpResponse(f"{page}<p id=answer>{answer}")

urlpatterns = [path("admin/", admin.site.urls), path("reports/", reports)]
"""


@pytest.fixture(scope="module")
def url():
    require_program("chromium")
    port = free_port()
    with Site(TASKS, settings=SETTINGS, files={"mysite/urls.py": CUSTOMER_PAGE}) as site:
        wait_until(lambda: is_listening(port), 60, explain=site.start_python(SERVE.format(port=port)).output)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture
def page(url, browser):
    """It is on the form that adds a task."""
    errors = []
    with browser.new_context(base_url=url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto("/admin/tickwheel/periodictask/add/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").first.fill("secret")
        press(page, "Log in")
        page.wait_for_url("**/add/")
        yield page
    assert errors == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_an_office_worker_schedules_weekdays_at_nine(page):
    page.keyboard.type("Invoices")
    expect(page.get_by_label("Name", exact=True)).to_have_value("Invoices")
    function, team = page.get_by_label("Function"), page.locator("#id_arg_team")
    function.select_option(label="Send invoices \N{EN DASH} Mail each customer their invoice.")
    typed = {"#id_arg_team": "seven", "#id_arg_fee": "19,90", "#id_arg_since": "2099-06-31"}
    for selector, text in typed.items():
        page.locator(selector).fill(text)
    function.select_option(label="Archive team")
    expect(page.locator("#id_arg_fee")).to_have_count(0)
    expect(team).to_have_value("seven")
    function.select_option("shop.tasks.send_invoices")
    expect(page.locator("#id_arg_fee")).to_have_value("19,90")

    page.get_by_role("radio", name="tides").check()
    expect(page.get_by_label("Configuration")).to_be_visible()
    page.get_by_role("radio", name="Weekly").check()
    page.get_by_role("checkbox", name="Fri").uncheck()
    page.get_by_label("Time zone").fill("munich")
    words = "At 09:00, Monday through Thursday (Europe/Berlin)"
    expect(page.locator("#tw-preview")).to_contain_text(words)
    page.get_by_role("radio", name="Cron").check()
    expect(page.get_by_label("Cron expression")).to_have_value("0 9 * * mon-thu")
    page.get_by_role("radio", name="Weekly").check()

    page.get_by_role("link", name="Home").click()
    page.go_back()
    expect(page.locator("#id_arg_fee")).to_have_value("19,90")
    expect(page.locator("#tw-preview")).to_contain_text(words)
    press(page, "Save")
    for selector, text in typed.items():
        expect(page.locator(selector)).to_have_value(text)
        expect(page.locator(selector)).to_have_attribute("aria-invalid", "true")
    expect(team).to_be_focused()

    team.fill("7")
    page.locator("#id_arg_fee").fill("19.90")
    page.locator("[data-field=arg_since] button").click()
    page.locator("[data-field=arg_since] [type=date]").evaluate(
        "picker => { picker.value = '2099-06-30'; picker.dispatchEvent(new Event('input')) }"
    )
    expect(page.locator("#id_arg_since")).to_have_value("2099-06-30")
    page.keyboard.press("Escape")
    team.press("Enter")
    expect(page.locator("#result_list")).to_contain_text(words)


def test_a_preview_that_fails_says_so_and_a_past_time_asks_first(page):
    page.get_by_label("Function").select_option(label="Archive team")
    page.locator("#id_arg_team").fill("7")
    page.locator("#id_interval").fill("15")
    expect(page.locator("#tw-preview")).to_contain_text("Every 15 minutes")
    page.route("**/draft/", lambda route: route.fulfill(body="Please log in."))
    page.get_by_role("radio", name="Once").check()
    expect(page.get_by_text("The preview could not be updated.")).to_be_visible()
    expect(page.locator("#tw-preview")).to_be_hidden()

    page.unroute("**/draft/")
    page.locator("#id_at").fill("2020-05-01 10:00")
    expect(page.get_by_text("That time has passed")).to_be_visible()
    press(page, "Save")
    page.get_by_label("Yes, let it run").check()
    press(page, "Save")
    expect(page.locator("#result_list")).to_contain_text("Once at 2020-05-01 10:00 (America/Chicago)")

    page.get_by_role("link", name="Run a function once").click()
    page.get_by_label("Function").select_option(label="Archive team")
    page.locator("#id_arg_team").fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_text("“Archive team” is queued to run once.")).to_be_visible()


def test_customers_choose_two_schedules_on_a_page_of_the_project(url, browser):
    page = browser.new_page(java_script_enabled=False)
    page.goto(f"{url}/reports/")
    report, reminder = page.locator(".tw-schedule").all()
    report.get_by_role("radio", name="Monthly").check()
    report.get_by_label("Day of the month").select_option(label="Last day")
    expect(reminder.get_by_label("Time of day")).to_be_hidden()
    reminder.get_by_role("radio", name="Daily").check()
    reminder.get_by_label("Time of day").fill("5pm")
    press(page, "Send")
    expect(page.locator("#answer")).to_contain_text(re.compile(r"0 9 l \* \*.*Chicago.*0 17 \* \* \*"))
    page.context.close()
