"""The admin under the real django-unfold."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.admin.chromium import browser, log_in, press, serving
from tests.support.site import environment

__all__ = ["browser", "log_in"]

# The text of Tickwheel's own parts that has less than WCAG's contrast of 4.5 with what lies behind it.
FAINT_TEXT = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const paint = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const linear = (value) => (value > 10 ? ((value / 255 + 0.055) / 1.055) ** 2.4 : value / 3295);
        const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (node) => {
        node.parentElement ? behind(node.parentElement) : paint("white");
        return paint(getComputedStyle(node).backgroundColor);
    };
    const hasText = (node) => node.value || [...node.childNodes].some((child) => child.data?.trim());
    return [...document.querySelectorAll("#content [class*=tw-], #content [class*=tw-] *, #tw-notices *")]
        .filter((node) => node instanceof HTMLElement && node.checkVisibility() && hasText(node))
        .filter((node) => !node.matches("progress, [type=radio], [type=checkbox]"))
        .filter((node) => {
            const pair = [behind(node), paint(getComputedStyle(node).color)];
            return Math.max(...pair) / Math.min(...pair) < 4.5;
        })
        .map((node) => node.outerHTML);
}"""


def test_every_page_renders_and_the_forms_save(pytestconfig):
    command = ["pytest", "-q", "--ds=tests.admin.unfold_settings", "tests/admin/under_unfold.py"]
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=pytestconfig.rootpath,
        env=environment(None),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def site():
    with serving('INSTALLED_APPS.insert(0, "unfold")') as site:
        yield site


@pytest.mark.browser
def test_buttons_work_and_text_can_be_read_in_the_dark(log_in):
    tasks = log_in("periodictask/", color_scheme="dark", reduced_motion="reduce")
    form = tasks.context.new_page()
    form.clock.install()

    def check_contrast(page):
        expect(page.locator("html.dark")).to_be_visible()
        page.wait_for_function("!document.getAnimations().some((each) => each instanceof CSSTransition)")
        assert page.evaluate(FAINT_TEXT) == []

    form.goto("periodictask/add/")
    expect(form.locator("#id_name")).to_be_focused()
    form.keyboard.type("Morning")
    form.get_by_label("Function").select_option("shop.tasks.greet")
    form.locator("#tw-arguments").get_by_label("Name").fill("Ada")
    form.get_by_label("Daily").check()
    form.get_by_label("Time of day").fill("9:00")
    expect(form.locator("#tw-preview")).to_contain_text("09:00")

    tasks.goto("cluster/")
    tasks.get_by_text("Hold everything…").click()
    tasks.locator("#tw-tools").get_by_role("button", name="Hold", exact=True).click()
    expect(tasks.locator("#tw-holds")).to_be_visible()
    check_contrast(tasks)
    form.clock.fast_forward(10_000)
    expect(form.locator("#tw-holds")).to_contain_text("Everything is on hold")
    check_contrast(form)

    # Bulk actions must work on rows that a refresh has brought.
    tasks.goto("periodictask/")
    press(form, "Save")
    expect(form.get_by_text("was added successfully")).to_be_visible()
    tasks.evaluate("dispatchEvent(new Event('focus'))")
    tasks.get_by_label("Select Morning").check()
    expect(tasks.locator(".action-counter")).to_contain_text("1 of 6")
    check_contrast(tasks)
    tasks.locator("[name=action]").select_option("pause_selected")
    press(tasks, "Run")
    expect(tasks.get_by_role("button", name="Resume: Morning")).to_be_visible()

    tasks.set_viewport_size({"width": 360, "height": 700})
    tasks.locator("#result_list").get_by_role("link", name="Morning").click()
    press(tasks, "Resume")
    expect(tasks.get_by_text("Pause…")).to_be_visible()
    check_contrast(tasks)
    assert tasks.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.browser
def test_a_fault_is_not_hidden_behind_the_save_bar(log_in):
    form = log_in("periodictask/add/")
    form.get_by_label("Function").select_option("shop.tasks.greet")
    form.locator("#id_arg_name").fill("Ada")
    form.locator("#id_interval").fill("seven")
    press(form, "Save")
    expect(form.locator("[aria-invalid=true]")).to_be_focused()
    field = form.locator("#id_interval").bounding_box()
    height = int(field["y"] + form.evaluate("scrollY") + field["height"])
    form.set_viewport_size({"width": 1280, "height": height + 10})
    with form.expect_navigation():
        press(form, "Save")
    expect(form.locator("#id_interval")).to_be_focused()
    fault = form.locator("[data-field=interval] .errorlist").bounding_box()
    assert (
        fault["y"] + fault["height"] < form.get_by_role("button", name="Save", exact=True).bounding_box()["y"]
    )
