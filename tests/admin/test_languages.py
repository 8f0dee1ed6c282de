"""Each page is in one language, and what is stored is in English."""

import html
import io
import json
import re

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.core import mail
from django.core.management import call_command
from django.urls import path
from django.utils import translation

from django_tickwheel.functions import registry
from django_tickwheel.models import Alert, AuditEntry, Node, PeriodicTask, TaskRun
from django_tickwheel.templatetags.tickwheel_admin import clock, day_in_words
from django_tickwheel.triggers.custom import trigger_types
from tests.admin.browsing import overwrite, stored
from tests.admin.test_pages import every_page
from tests.monitoring.test_mail import admins  # noqa: F401
from tests.shop.tasks import send_report, work
from tests.support import catalogs
from tests.support.rig import NOON

urlpatterns = i18n_patterns(path("admin/", admin.site.urls))
RULE = "FREQ=MONTHLY;BYDAY=1MO,-2FR;BYHOUR=9;BYMINUTE=0"


@pytest.fixture(autouse=True)
def choose_by_browser(settings):
    settings.MIDDLEWARE = ["django.middleware.locale.LocaleMiddleware", *settings.MIDDLEWARE]
    yield
    translation.deactivate()


@pytest.fixture
def trouble(rig, queues):
    """A site on which much has gone wrong. No name in it is a word."""
    add = rig.scheduler.add
    rig.scheduler.set_calendar("c2", windows=[f"{month:02}-01..{month:02}-09" for month in range(1, 13)])
    add("t1", work, cron="0 9 * * mon-fri", exclude=["c2"], on_excluded="next", jitter="90s")
    add("t2", work, kwargs={"seconds": 90}, interval="1m")
    add("t3", work, rrule=RULE)
    add("t4", work, interval="1m", queue="payments", critical=True)
    for key in ("t5", "t6", "t7"):
        add(key, send_report, kwargs={"team": 1}, interval="1m")
    overwrite("t5", trigger_config="?")
    overwrite("t6", kwargs={"team": "?"})
    overwrite("t7", function="f1")
    node = rig.start_node(queues=["default"])
    rig.advance("190s")
    rig.kill(node)
    rig.clock.advance(300_000_000)
    rig.start_node(queues=["default"])
    rig.advance("70s")
    rig.scheduler.pause("t3")
    rig.scheduler.hold(queue="mail")


def walk(staff, language):
    """The words of every page, with those in its attributes, and of forms that are sent back with faults."""
    staff.client.defaults["HTTP_ACCEPT_LANGUAGE"] = language
    paths = [*every_page("t1"), "periodictask/run-once/", "calendar/add/"]
    paths += [f"periodictask/{stored(key).pk}/" for key in ("t2", "t4", "t5", "t7")]
    kinds = {(run.status, run.reason[:20]): run.pk for run in TaskRun.objects.order_by("pk")}
    paths += [f"taskrun/{pk}/change/" for pk in kinds.values()]
    pages = {each: staff.get(each) for each in paths}
    bad = {"trigger": "cron", "cron": "61 * * * *", "timeout": "?", "start_time": "2027-02-30 10:00"}
    pages["bad task"] = staff.submit(pages[f"periodictask/{stored('t1').pk}/change/"], **bad)
    pages["bad calendar"] = staff.submit(pages["calendar/add/"], dates="2027-02-30", windows="?")
    pages["deleting"] = staff.act("delete_selected", [stored("t2").pk])
    assert {page.status_code for page in pages.values()} == {200}
    return {name: words_of(page) for name, page in pages.items()}


def words_of(response):
    page = re.sub(r"(?s)<(pre|code|script|datalist)\b.*?</\1>|<wbr>", "", response.text)
    page = page.partition('id="content"')[2].partition(">")[2]
    # The names and descriptions of functions are the project's words.
    page = re.sub(r'(?s)<select name="function".*?</select>', "", page)
    page = page.replace(registry.resolve(work).doc, "").replace(registry.resolve(send_report).doc, "")
    labels = re.findall(r'\s(?:title|aria-label|placeholder|data-(?:label|on|off|failing))="([^"]*)"', page)
    return " ".join(html.unescape(" ".join([re.sub("<[^>]*>", " ", page), *labels])).split())


def latin(text):
    return set(re.findall(r"[a-z]{3,}", text.lower()))


def test_chinese_pages_hold_no_english(staff, trouble):
    """Its script makes any word stand out that did not come through a catalog."""
    catalog = catalogs.read(catalogs.CATALOGS["zh_Hans"])
    code = latin(" ".join(re.sub(r"%\(\w+\)|\{\w+\}", "", entry.msgstr) for entry in catalog))
    names = latin("""
        tests shop tasks work send report team seconds fail default payments mail admin fri interval
        BYHOUR BYMINUTE BYSECOND MONTHLY CST django tickwheel functions function ArgumentMismatch
    """)
    names |= latin(
        " ".join([*registry.paths(), *trigger_types(), *Node.objects.values_list("name", flat=True)])
    )
    names |= latin(json.dumps(list(AuditEntry.objects.values_list("changes")))) | {"calendar"}  # options
    left = {name: latin(text) - code - names for name, text in walk(staff, "zh-hans").items()}
    assert {name: words for name, words in left.items() if words} == {}


def test_german_pages_hold_no_english(staff, trouble):
    english = re.compile(r"\b(the|of|is|it|its|no|not|and|ago|has|run|runs|every|node|\d+(st|nd|th))\b", re.I)
    pages = walk(staff, "de-at")
    assert {name: found for name, text in pages.items() if (found := english.findall(text))} == {}
    assert "Ein früherer Lauf war noch nicht beendet." in pages["taskrun/"]
    assert "Kein erreichbarer Knoten bedient die Warteschlange 'payments'." in pages["cluster/"]


def test_pages_in_other_languages_are_wholly_english(staff, trouble):
    english = walk(staff, "en")
    assert walk(staff, "ja") == english
    for language in ("ar", "sv", "fr", "zh-hant"):
        staff.client.defaults["HTTP_ACCEPT_LANGUAGE"] = language
        page = staff.get("periodictask/add/")
        assert (words_of(page), page["Content-Language"]) == (english["periodictask/add/"], "en")
        assert staff.client.get("/admin/auth/user/")["Content-Language"] == language


def test_other_languages_get_the_sites_own_if_it_has_a_catalog(staff, settings):
    settings.LANGUAGE_CODE, settings.LOCALE_PATHS = "de", []  # The second has Django forget its fallbacks.
    staff.client.defaults["HTTP_ACCEPT_LANGUAGE"] = "ja"
    assert "Aufgabe hinzufügen" in staff.read("periodictask/add/")


@pytest.mark.urls(__name__)
def test_a_language_in_the_address_is_kept(rig, staff):
    rig.scheduler.add("t1", work, rrule=RULE)
    page = staff.client.get("/ja/admin/tickwheel/periodictask/")
    assert f"/ja/admin/tickwheel/periodictask/{stored('t1').pk}/" in page.text
    assert "/en/" not in page.text
    assert "the 1st Monday" in page.text


@pytest.mark.urls(__name__)
def test_a_language_in_the_address_mixes_no_sentence(rig, staff, settings):
    settings.LANGUAGES = [("en", "English"), ("ja", "Japanese")]
    task = rig.scheduler.add("t1", work, rrule=RULE)
    for page in ("periodictask/", "periodictask/add/", f"periodictask/{task.id}/delete/", "calendar/add/"):
        english, japanese = (staff.client.get(f"/{code}/admin/tickwheel/{page}") for code in ("en", "ja"))
        assert (words_of(japanese), japanese["Content-Language"]) == (words_of(english), "en")
        assert "/en/" not in japanese.text
    added = staff.client.post("/ja/admin/tickwheel/calendar/add/", {"name": "c1"}, follow=True)
    assert added.redirect_chain == [("/ja/admin/tickwheel/calendar/", 302)]
    assert "was added successfully" in added.text
    assert staff.client.get("/ja/admin/auth/user/")["Content-Language"] == "ja"
    assert "/ja/" not in staff.client.get("/en/admin/tickwheel/periodictask/").text


def test_a_date_keeps_its_order_in_a_right_to_left_sentence(settings):
    settings.TIME_ZONE = "UTC"
    assert (clock(NOON), day_in_words(NOON)) == ("2027-03-01 12:00:00", "Mon 2027-03-01")
    with translation.override("ar"):
        assert clock(NOON) == "\u20662027-03-01 12:00:00\u2069"
        assert day_in_words(NOON).endswith(" \u20662027-03-01\u2069")


def test_a_schedules_dates_keep_their_order_in_a_right_to_left_catalog(rig, staff, settings, tmp_path):
    catalog = catalogs.read(catalogs.CATALOGS["de"])
    catalog.find("en", msgctxt="the language of Tickwheel's catalog").msgstr = "he"
    (tmp_path / "he/LC_MESSAGES").mkdir(parents=True)
    catalog.save_as_mofile(tmp_path / "he/LC_MESSAGES/django.mo")
    settings.LOCALE_PATHS = [tmp_path]
    once = rig.scheduler.add("t1", work, at="2027-05-01 09:00").id
    bounded = rig.scheduler.add("t2", work, interval="1h", end_time="2027-05-01 09:00").id
    assert "\u2066" not in staff.read("periodictask/")
    staff.client.defaults["HTTP_ACCEPT_LANGUAGE"] = "he"
    for page in ("", f"{once}/", f"{once}/change/", f"{bounded}/"):
        assert "\u20662027-05-01 09:00\u2069" in staff.read(f"periodictask/{page}"), page
    rig.scheduler.add("t3", work, cron="0 9 * * *")
    refused = staff.get(f"periodictask/{stored('t3').pk}/backfill/", start="2020-01-01", end="2020-01-02")
    assert re.search("\u20662027-[-: 0-9]+\u2069", refused.context["form"].errors["start"][0])


def test_a_chinese_site_stores_and_logs_english_and_mails_chinese(settings, request, caplog):
    settings.LANGUAGE_CODE = "zh-hans"
    request.getfixturevalue("trouble")
    call_command("tickwheel", "list", "--json", stdout=(answer := io.StringIO()))
    assert "is not a duration" in stored("t5").problem
    assert "Input should be a valid integer" in TaskRun.objects.filter(task_key="t6").first().error
    rows = [list(model.objects.values()) for model in (PeriodicTask, TaskRun, Alert, AuditEntry)]
    assert not re.search("[一-鿿]", str([rows, json.loads(answer.getvalue()), caplog.text]))
    assert "没有在线节点处理队列 'payments'。" in mail.outbox[0].body
    assert latin(mail.outbox[0].subject) == {"django"}


@pytest.mark.parametrize(("language", "day"), [("en", "Mar 1"), ("de", "1. Mär"), ("zh-hans", "3月1日")])
def test_a_day_and_its_month_are_in_the_order_of_the_language(rig, staff, language, day):
    task = rig.scheduler.add("t1", work, interval="1h")
    staff.client.cookies["django_language"] = language
    assert f"<b>{day}</b>" in staff.get(f"periodictask/{task.id}/").text
