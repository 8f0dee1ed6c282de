"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import pytest

from django_tickwheel import scheduler
from django_tickwheel.conf import READERS
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.definition import STORED_OPTIONS
from django_tickwheel.functions import decorators, registry
from django_tickwheel.testing import Simulation

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLE = re.compile(r"^```(python|pycon)\n(.*?)^```", re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def shop_tasks(monkeypatch):
    """An empty module `shop.tasks`. Whatever it registers or declares is forgotten afterwards."""
    module = ModuleType("shop.tasks")
    monkeypatch.setitem(sys.modules, "shop", ModuleType("shop"))
    monkeypatch.setitem(sys.modules, "shop.tasks", module)
    monkeypatch.setattr(registry, "_by_path", {})
    monkeypatch.setattr(registry, "_by_target", {})
    monkeypatch.setattr(decorators, "_declarations", {})
    yield module
    declared_calendars.clear()
    scheduler.stop(wait=True)


@pytest.mark.django_db
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name)
def test_examples_run(page, shop_tasks):
    text, namespace = page.read_text(), vars(shop_tasks)
    for match in EXAMPLE.finditer(text):
        language, code = match.groups()
        line = text.count("\n", 0, match.start()) + 1
        if language == "python":
            exec(compile("\n" * line + code, str(page), "exec"), namespace)
        else:
            session = doctest.DocTestParser().get_doctest(code, namespace, name(page), str(page), line)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            assert runner.run(session, clear_globs=False).failed == 0
            namespace.update(session.globs)


@pytest.mark.django_db
def test_the_fan_out_bills_each_night_under_its_own_key_when_the_clocks_change(shop_tasks, settings):
    settings.TIME_ZONE = "Europe/Athens"  # Its 02:00 on 28 and on 29 March 2027 are both on the 28th in UTC.
    for language, code in EXAMPLE.findall((ROOT / "docs/how-to/fan-out.md").read_text()):
        if language == "python":
            exec(code, vars(shop_tasks))
    settings.TICKWHEEL = shop_tasks.TICKWHEEL
    shop_tasks.Customer = Mock(**{"objects.values_list.return_value": [7]})
    shop_tasks.gateway = Mock()

    with Simulation("2027-03-27 12:00") as simulation:
        scheduler.add("bill-everyone", shop_tasks.bill_everyone, cron="0 2 * * *")
        simulation.advance("2d")

    keys = [call.kwargs["idempotency_key"] for call in shop_tasks.gateway.charge.call_args_list]
    assert keys == ["bill-7-2027-03-28", "bill-7-2027-03-29"]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in PAGES if page.parent != ROOT and name(page) not in readme] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [("settings", [setting.upper() for setting in READERS]), ("options", ("name", *STORED_OPTIONS[3:]))],
)
def test_the_reference_is_complete(page, names):
    text = (ROOT / f"docs/reference/{page}.md").read_text()
    assert [each for each in names if f"`{each}" not in text] == []
