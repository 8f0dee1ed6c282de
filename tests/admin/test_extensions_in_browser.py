"""A project's own trigger, and a run on another engine's worker, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.admin.chromium import browser, log_in, press, serving

__all__ = ["browser", "log_in"]
pytestmark = [pytest.mark.browser, pytest.mark.slow]

SETTINGS = """
INSTALLED_APPS += ["django_tasks_db"]
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
"""
TASKS = """
import datetime, django
from django_tickwheel import Trigger, register_trigger
if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

@register
@task
def settle():
    return "All settled"

@register_trigger
class Step(Trigger):
    type_name = "minute-step"

    def __init__(self, minutes):
        self.minutes, self.config = minutes, str(minutes)

    @classmethod
    def from_config(cls, text):
        return cls(int(text))

    def next_after(self, instant):
        return instant + datetime.timedelta(minutes=self.minutes)

    def describe(self):
        return f"In steps of {self.minutes} minutes"
"""
ADD = """
from django_tickwheel import scheduler
print(scheduler.add("settle", "shop.tasks.settle", trigger="minute-step", trigger_config="45").id)
"""


@pytest.fixture(scope="module")
def site():
    with serving(SETTINGS, TASKS) as site:
        yield site


def test_edit_a_custom_trigger_and_follow_a_handed_off_run(site, log_in):
    task = f"periodictask/{site.python(ADD)}/"
    page = log_in(f"{task}change/")
    expect(page.get_by_text("In steps of 45 minutes")).to_be_visible()
    page.locator("input:visible[value='45']").fill("90")
    expect(page.get_by_text("In steps of 90 minutes")).to_be_visible()
    press(page, "Save")
    page.goto("cluster/timeline/?q=settle")
    expect(page.locator(".tw-lane:not(.tw-total)")).to_contain_text("In steps of 90 minutes")

    page.goto(task)
    press(page, "Run now")
    page.get_by_role("link", name="Watch it").click()
    expect(page.get_by_text("Remote id")).to_be_visible()
    expect(page.locator("#tw-status")).to_have_text("Running")
    press(page, "Cancel run")
    expect(page.locator("#tw-status")).to_have_text("Cancelled")

    site.start("manage.py", "db_worker", "--interval=0.05", "--no-startup-delay", "--no-reload")
    press(page, "Run again")
    expect(page.locator("#tw-status")).to_have_text("Succeeded")
    expect(page.get_by_text("All settled")).to_be_visible()
