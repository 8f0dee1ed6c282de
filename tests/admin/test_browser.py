"""The main journeys, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.admin.chromium import browser, enter_password, log_in, press, site
from tests.support.waiting import wait_until

__all__ = ["browser", "log_in", "site"]
pytestmark = pytest.mark.browser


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

    page.get_by_role("link", name="K" * 200).click()
    press(page, "Run now")
    long, run = page.url, page.get_by_role("link", name="Watch it").get_attribute("href")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    lists = ("cluster/", "periodictask/", "taskrun/", "auditentry/", f"auditentry/?task_key={'k' * 200}")
    for path in (
        *lists,
        "periodictask/add/",
        run,
        *(long + end for end in ("change/", "backfill/", "delete/")),
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def refresh(page):
    """Spares the wait for the page's own timer."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def open_task(site, log_in, key):
    ((pk,),) = site.sql(f"SELECT id FROM tickwheel_periodictask WHERE name = '{key.upper()}'")
    return log_in(f"periodictask/{pk}/")


def test_a_press_queues_one_run_however_often_it_arrives(site, log_in):
    def runs():
        return len(site.sql("SELECT id FROM tickwheel_taskrun WHERE task_key = 'free'"))

    page = open_task(site, log_in, "free")
    page.get_by_role("button", name="Run now").dblclick()
    expect(page.get_by_role("link", name="Watch it")).to_be_visible()
    assert runs() == 1

    token = page.locator("#content [name=csrfmiddlewaretoken]").first.input_value()
    cookies = "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies())
    request = Request(f"{page.url}run/", f"csrfmiddlewaretoken={token}".encode(), {"Cookie": cookies})
    with ThreadPoolExecutor() as pool:
        for response in pool.map(urlopen, [request] * 4):
            response.close()
    assert runs() == 2

    refresh(page)
    expect(page.locator("#content [name=csrfmiddlewaretoken]").first).not_to_have_value(token)
    for total in (3, 4):
        with page.expect_navigation():
            press(page, "Run now")
        assert runs() == total
        page.go_back()


def test_a_list_follows_its_rows_unless_some_are_ticked(site, log_in):
    page, other = log_in("periodictask/?state__exact=paused&q=bound"), open_task(site, log_in, "bound")
    other.get_by_text("Pause…").click()
    with other.expect_navigation():
        press(other, "Pause")
    refresh(page)
    page.locator("#action-toggle").check()
    expect(page.locator(".action-select")).to_be_checked()
    with other.expect_navigation():
        press(other, "Resume")
    refresh(page)
    expect(page.get_by_text("This list is out of date")).to_be_visible()
    page.locator(".action-select").uncheck()
    refresh(page)
    expect(page.get_by_text("Nothing matches.")).to_be_visible()

    with other.expect_navigation():
        press(other, "Run now")
    wait_until(
        lambda: site.sql(
            "SELECT 1 FROM tickwheel_taskrun WHERE task_key = 'bound' AND finished_at IS NOT NULL"
        )
    )
    page.goto("taskrun/?q=bound")
    page.locator(".action-select").check()
    page.locator("select[name=action]").select_option("run_selected_again")
    with page.expect_navigation():
        page.locator("button[name=index]").click()
    page.go_back()
    expect(page.locator(".action-select")).to_have_count(2)
    expect(page.locator(".action-select:checked")).to_have_count(0)


def test_a_backfill_is_counted_again_as_its_range_is_changed(site, log_in):
    page = open_task(site, log_in, "kept")
    page.goto(f"{page.url}backfill/?start=2020-01-01T00:00&end=2020-06-02T00:00&force=on")
    page.get_by_label("Until").fill("2020-02-02T00:00")
    expect(page.get_by_text("2 instants to run")).to_be_visible()
    press(page, "Queue these runs")
    expect(page.get_by_text("Queued 2 runs.")).to_be_visible()


def test_a_page_is_current_or_says_why_not(site, log_in):
    page, other = open_task(site, log_in, "free"), log_in("periodictask/")
    with other.expect_navigation():
        press(other, "Pause: FREE")
    refresh(page)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()

    page.context.set_offline(True)
    refresh(page)
    expect(page.get_by_text("The server is not answering.")).to_be_visible()
    page.context.set_offline(False)
    page.context.clear_cookies()
    refresh(page)
    expect(page.get_by_text("Your session has expired.")).to_be_visible()
    press(page, "Resume")
    enter_password(page)
    expect(page.get_by_text("Nothing was done")).to_be_visible()

    page.context.clear_cookies()
    tab = page.context.new_page()
    tab.goto(page.url)
    enter_password(tab)
    expect(tab.locator("#tw-state")).to_have_text("Paused")
    with page.expect_response(page.url):
        refresh(page)
    press(page, "Resume")
    expect(page.get_by_text("“FREE” is active.")).to_be_visible()

    for key, words in [("bound", "protected objects"), ("kept", "may not delete"), ("free", "Reports: 1")]:
        other.goto(f"periodictask/?q={key}")
        other.locator(".action-select").check()
        other.locator("select[name=action]").select_option("delete_selected")
        other.locator("button[name=index]").click()
        expect(other.locator("#content")).to_contain_text(words)
    press(other, "Yes, delete")
    expect(other.get_by_text("Deleted 1 task.")).to_be_visible()
    refresh(page)
    expect(page.get_by_text("no longer exists")).to_be_visible()
    log_in.complaints[:] = [each for each in log_in.complaints if "Failed to load resource" not in str(each)]
