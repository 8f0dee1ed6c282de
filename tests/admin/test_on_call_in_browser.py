"""Holding work, reading the timeline and watching a task, in Chromium, on a site in New York's zone."""

import pytest
from playwright.sync_api import expect

from tests.admin.chromium import browser, log_in, press, site

__all__ = ["browser", "log_in", "site"]
pytestmark = pytest.mark.browser


def test_a_hold_reaches_an_open_timeline_which_fits_a_phone(log_in):
    overview = log_in("cluster/", viewport={"width": 360, "height": 700})
    timeline = overview.context.new_page()
    timeline.set_viewport_size({"width": 360, "height": 700})
    timeline.clock.install()
    timeline.goto("cluster/timeline/?reach=week")
    expect(timeline.locator("#tw-timeline h2")).to_contain_text("America/New_York")

    overview.get_by_text("Hold everything…").click()
    overview.locator("#tw-tools").get_by_label("Why?").fill("x" * 300)
    overview.keyboard.press("Enter")
    expect(overview.locator("#tw-holds")).to_contain_text("Held by admin")
    timeline.clock.fast_forward(15_000)
    expect(timeline.locator("#tw-holds")).to_contain_text("Everything is on hold")
    for page in (overview, timeline):
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    press(overview, "Release everything")
    expect(overview.locator("#tw-holds")).to_have_count(0)

    timeline.get_by_label("Search tasks").fill("crawl")
    timeline.keyboard.press("Enter")
    expect(timeline.locator(".tw-lane:not(.tw-total)")).to_have_count(1)
    expect(timeline.get_by_role("link", name="7 days")).to_have_attribute("aria-current", "true")
    timeline.get_by_role("link", name="crawl").first.click()
    expect(timeline.locator(".tw-day[aria-current]")).to_have_count(1)
    timeline.get_by_role("link", name="Later").click()
    expect(timeline.locator(".tw-day[aria-current]")).to_have_count(0)


def test_an_open_page_takes_its_tasks_new_name(log_in, site):
    [[pk]] = site.sql("SELECT id FROM tickwheel_periodictask WHERE name = 'FREE'")
    editor = log_in(f"periodictask/{pk}/change/")
    watcher = editor.context.new_page()
    watcher.goto(f"periodictask/{pk}/")
    editor.locator("[name=name]").fill("Renamed")
    press(editor, "Save")
    expect(watcher.locator(".tw-title h1")).to_have_text("Renamed")
    expect(watcher.locator(".breadcrumbs")).to_contain_text("Renamed")
    assert watcher.title().startswith("Renamed")


@pytest.mark.parametrize(
    ("label", "button"), [("Limit of mail", "Set the limit for mail"), ("Runs at once", "Set limit")]
)
def test_a_refresh_does_not_hide_that_someone_else_set_a_limit(log_in, label, button):
    mine = log_in("cluster/")
    theirs = mine.context.new_page()
    field = mine.get_by_label(label)

    def they_set(limit):
        theirs.goto("cluster/")
        theirs.get_by_label(label).fill(limit)
        with theirs.expect_navigation():
            press(theirs, button)

    field.fill("5")
    they_set("10")
    expect(field).to_have_attribute("value", "10")  # The refresh has come.
    expect(field).to_have_value("5")
    press(mine, button)
    expect(mine.get_by_text("someone else has just changed this limit")).to_be_visible(timeout=10_000)
    expect(field).to_have_value("10")

    # A field whose edit was taken back follows again.
    field.fill("5")
    field.fill("10")
    they_set("12")
    expect(field).to_have_value("12")
