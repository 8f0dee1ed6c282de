"""The catalogs are complete. `make messages` brings them up to date."""

import ast
import re
from gettext import GNUTranslations
from io import BytesIO

import pytest
from django.utils import translation

from django_tickwheel.stored_sentences import translated
from django_tickwheel.triggers import describe, read_schedule
from tests.support import catalogs
from tests.support.tools import require_program

PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[a-z%]|\{\w*\}|</?\w+>")
each_catalog = pytest.mark.parametrize("path", catalogs.CATALOGS.values(), ids=catalogs.CATALOGS)


@pytest.fixture(scope="module")
def source():
    require_program("xgettext")
    return {catalogs.identity(entry) for entry in catalogs.source_messages()}


@pytest.fixture(scope="module")
def calls():
    """Each call in the package whose first argument is a constant, with the name of what it calls."""
    trees = (ast.parse(path.read_bytes()) for path in catalogs.PACKAGE.rglob("*.py"))
    return [
        (node.func.id, node.args[0].value)
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.args and isinstance(node.args[0], ast.Constant)
    ]


@each_catalog
def test_a_catalog_has_the_messages_of_the_source_and_no_others(source, path):
    catalog = catalogs.read(path)
    assert {catalogs.identity(entry) for entry in catalog} == source
    assert [entry.msgid for entry in catalog if not entry.translated()] == []  # empty, fuzzy or obsolete


def test_gettext_finds_every_marked_message(source, calls):
    """It overlooks those inside f-strings."""
    marked = {text for name, text in calls if re.fullmatch(r"_|n?gettext(_lazy|_noop)?", name)}
    assert marked - {message for _context, message, _plural in source} == set()


@each_catalog
def test_a_translation_has_the_placeholders_and_markup_of_its_message(path):
    catalog = catalogs.read(path)
    for entry in catalog:
        forms = list(entry.msgstr_plural.values()) or [entry.msgstr]
        assert len(forms) == (catalogs.plural_forms(catalog) if entry.msgid_plural else 1), entry.msgid
        for form in forms:
            assert sorted(PLACEHOLDER.findall(form)) == sorted(PLACEHOLDER.findall(entry.msgid)), entry.msgid


@each_catalog
def test_the_compiled_catalog_is_current(path):
    compiled = path.with_suffix(".mo").read_bytes(), catalogs.read(path).to_binary()
    shipped, fresh = (GNUTranslations(BytesIO(each))._catalog for each in compiled)
    assert shipped == fresh


@pytest.mark.parametrize("language", ["de", "zh-hans"])
def test_every_stored_sentence_is_recognised(calls, language):
    stored = [text for name, text in calls if name == "gettext_noop"]
    assert len(stored) > 100
    with translation.override(language):
        for message in stored:
            values = {name: 17 + n for n, name in enumerate(re.findall(r"%\((\w+)\)", message))}
            assert translated(message % values) == translation.gettext(message) % values


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (
            "It was on hold. No node could start it within the misfire grace.",
            "Es bestand eine Sperre. Kein Knoten konnte ihn innerhalb der erlaubten Verspätung starten.",
        ),
        (
            "The stored schedule cannot be read: A duration cannot be negative.",
            "Der gespeicherte Zeitplan ist nicht lesbar. Eine Dauer darf nicht negativ sein.",
        ),
        (
            "The stored arguments do not fit shop.mail. team: This argument is required.",
            "Die gespeicherten Argumente passen nicht zu shop.mail. team: Dieses Argument ist erforderlich.",
        ),
        (
            "Could not be sent to Celery. OSError: It is down.",
            "Konnte nicht an Celery gesendet werden. OSError: It is down.",
        ),
        (
            "Its process exited with status 3, with 2 more under way. Isolate the function that does this",
            "Sein Prozess endete mit Status 3; weitere laufende Läufe darin: 2. "
            "Isolieren Sie die Funktion, die das verursacht",
        ),
        (
            "No live node serves the queue '100%s. Yes'.",
            "Kein erreichbarer Knoten bedient die Warteschlange '100%s. Yes'.",
        ),
        ("Cancelled", "Abgebrochen"),
        ("Paused by the bank.\nAdd a task for it.", "Paused by the bank.\nAdd a task for it."),
    ],
)
def test_stored_sentences_are_translated_one_by_one(stored, shown):
    assert translated(stored) == stored
    with translation.override("de"):
        assert translated(stored) == shown


@pytest.mark.parametrize(
    ("options", "german", "chinese"),
    [
        ({"interval": "1h"}, "Im Abstand von 1 Stunde", "每 1 小时"),
        ({"interval": "2d"}, "Alle 2 Tage", "每 2 天"),
        (
            {"cron": "0 9 13 * fri"},
            "Um 09:00, am Tag 13 des Monats oder am Freitag (UTC)",
            "在 09:00, 每月的 13 号，或在 星期五 (UTC)",  # noqa: RUF001
        ),
        (
            {"rrule": "FREQ=YEARLY;BYMONTH=5;BYDAY=1MO,-1TH"},
            "Jedes Jahr, im Mai, am letzten Donnerstag und 1. Montag (UTC)",
            "每年, 在五月, 在最后 1 个星期四 和 第 1 个星期一 (UTC)",
        ),
    ],
)
def test_schedules_in_words(options, german, chinese):
    spec = read_schedule({"timezone": "UTC", **options})
    for language, words in (("de", german), ("zh-hans", chinese)):
        with translation.override(language):
            assert describe(spec) == words
