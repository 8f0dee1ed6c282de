"""Tests without the `db` fixture also prove that those checks make no query."""

import pytest
from django.core.checks import Tags, run_checks
from django.db import connection, connections
from django.db.utils import ConnectionHandler

from django_tickwheel import checks, periodic, register, register_calendar, scheduler
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.executors import choice
from django_tickwheel.functions import decorators, discover, registry
from tests.shop.tasks import send_report, work
from tests.support.site import Site

SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}
POSTGRES = {"ENGINE": "django.db.backends.postgresql", "NAME": "shop"}


@pytest.fixture(autouse=True)
def plain_project(monkeypatch):
    monkeypatch.setattr(registry, "problems", [])
    monkeypatch.setattr(decorators, "_declarations", {})
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {**connection.settings_dict["OPTIONS"]})
    connection.settings_dict["OPTIONS"].pop("pool", None)


def found(*tags, **options):
    messages = run_checks(tags=tags or [checks.CODE_TAG, checks.STORAGE_TAG], **options)
    return {each.id.removeprefix("tickwheel."): each.msg for each in messages if "tickwheel" in each.id}


def found_in_database():
    return found(Tags.database, databases=["default"])


@pytest.mark.slow
def test_a_new_project_gets_no_message_before_migrating_or_in_its_tests():
    test = "from django.test import TestCase\nclass T(TestCase):\n    def test(self): pass"
    with Site(files={"shop/tests.py": test}, migrate=False) as site:
        assert "no issues" in site.manage("check", "--database", "default").stdout
        assert "no issues" in site.manage("test").stdout


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("TICKWHEEL", {"WORKERS": 4, "MONITORING_TOKEN": "x" * 20}, []),
        ("TICKWHEEL", {"WORKER": 4}, ["E001"]),
        ("TICKWHEEL", ["WORKERS"], ["E001"]),
        ("TICKWHEEL_WORKERS", 4, ["W001"]),
        ("TICKWHEEL", {"MONITORING_TOKEN": "secret"}, ["W002"]),
        ("TICKWHEEL", {"COMMANDS": ["runscheduler"]}, ["W003"]),
        ("TICKWHEEL", {"QUEUES": {"mail": {"rate": "fast"}}}, ["E001"]),
        ("TICKWHEEL", {"MIDDLEWARE": ["shop.nothing.Tenant"]}, ["E010"]),
        ("TICKWHEEL", {"MIDDLEWARE": ["builtins.dict"]}, ["E010"]),
        ("TIME_ZONE", "localtime", ["W004"]),
    ],
)
def test_settings(settings, name, value, expected):
    setattr(settings, name, value)
    assert list(found()) == expected


def test_a_listed_function_that_does_not_exist():
    discover(functions=["shop.nothing"])
    assert "shop.nothing" in found()["E002"]


@pytest.mark.parametrize(
    ("defaults", "cause"),
    [
        ({"queue": "mial"}, "bad queue. There is no queue named 'mial'."),
        ({"priority": 101}, "bad priority. Give a number from -100 to 100."),
        ({"misfire_grace": "5m"}, "bad misfire_grace."),
        ({"routing": {"queue": "mail"}}, "bad routing."),
    ],
)
def test_bad_defaults_of_a_function(monkeypatch, settings, defaults, cause):
    settings.TICKWHEEL = {"QUEUES": ["mail"]}
    function = registry.resolve(send_report)
    monkeypatch.setattr(function, "registered_defaults", {"queue": "Mail", "timeout": "1m"})
    assert found() == {}
    function.registered_defaults |= defaults
    assert f"{function.path} has a {cause}" in found()["E011"]


def test_a_bad_setting_is_reported_and_not_raised_where_code_names_a_queue(settings):
    periodic(cron="@daily", queue="mail")(work)
    settings.TICKWHEEL = {"QUEUES": {"mail": {"limit": "many"}}}
    assert list(found()) == ["E001"]


def test_work_in_a_queue_that_is_no_longer_declared(settings, db):
    settings.TICKWHEEL = {"QUEUES": ["mail", "pdf", "sms"]}
    scheduler.add_many({"key": key, "function": work, "cron": "@daily", "queue": "mail"} for key in "ab")
    scheduler.enqueue(work, queue="pdf", delay="1d")
    scheduler.cancel(scheduler.enqueue(work, queue="sms").id)
    assert found_in_database() == {}
    settings.TICKWHEEL = {}
    messages = found_in_database()
    assert messages["W014"].startswith("2 tasks, such as 'a', are in the queue 'mail'")
    assert messages["W015"].startswith("Runs are waiting in the queue 'pdf'")


def test_a_bad_declaration_is_named_with_its_place():
    periodic(cron="0 25 * * *")(work)
    assert "tests/test_checks.py:" in found()["E003"]


def test_a_declaration_that_excludes_an_undeclared_calendar(settings):
    periodic(cron="@daily", exclude=["closed"])(work)
    assert list(found()) == ["W005"]
    settings.TICKWHEEL = {"STORAGE": "memory"}
    assert list(found()) == ["E004"]
    register_calendar("closed", dates=["2030-01-01"])
    try:
        assert found() == {}
    finally:
        del declared_calendars["closed"]


def test_isolation_where_there_is_none(monkeypatch):
    periodic(cron="@daily", timeout="1m")(work)
    assert found() == {}
    monkeypatch.setattr(checks.code, "os", type("os", (), {"name": "nt"}))
    assert list(found()) == ["E005"]


def test_critical_tasks_need_someone_to_tell(settings, db):
    periodic(cron="@daily", critical=True)(work)
    assert found_in_database() == {}
    scheduler.add("payroll", work, cron="@daily", critical=True)
    assert ("work" in found()["W006"], "payroll" in found_in_database()["W006"]) == (True, True)
    settings.ADMINS = ["ops@example.com"]
    assert found() == found_in_database() == {}


def test_so_do_functions_that_are_critical_by_default(settings, monkeypatch):
    monkeypatch.setattr(registry, "_by_path", dict(registry._by_path))
    monkeypatch.setattr(registry, "_by_target", dict(registry._by_target))
    settings.TASKS = {"bank": {"BACKEND": "django_tickwheel.backend.Backend", "OPTIONS": {"critical": True}}}
    assert "TASKS['bank']" in found()["W006"]
    register(critical=True)(pay)
    assert "pay is critical" in found()["W006"]


def pay(): ...


def test_a_deployment_should_name_its_environment(settings):
    assert (found(), list(found(include_deployment_checks=True))) == ({}, ["W016"])
    for named_or_unshared in ({"ENVIRONMENT": "production"}, {"STORAGE": "memory"}):
        settings.TICKWHEEL = named_or_unshared
        assert found(include_deployment_checks=True) == {}


@pytest.mark.parametrize(("mounted", "expected"), [("/my\\040site/db", ["E012"]), ("/my\\040site", [])])
def test_a_sqlite_file_that_is_mounted_without_its_folder(monkeypatch, tmp_path, mounted, expected):
    (mounts := tmp_path / "mountinfo").write_text(f"36 35 98:0 /srv {mounted} rw - ext4 /dev/root rw\n")
    monkeypatch.setattr(checks.connection, "_MOUNTS", mounts)
    handler = ConnectionHandler({"default": SQLITE | {"NAME": "/my site/db"}})
    monkeypatch.setattr(checks.connection, "connections", handler)
    assert list(found()) == expected


class Router:
    def __init__(self, moved=(), migrates=None):
        self.db_for_write = lambda model, **hints: "other" if model._meta.model_name in moved else None
        self.allow_migrate = lambda *args, **hints: migrates


@pytest.mark.parametrize(
    ("router", "expected"),
    [
        (Router(), []),
        (Router(["taskrun"]), ["E006"]),
        (Router(["taskrun", "periodictask", "node", "cluster", "calendar", "auditentry"]), ["E006"]),
        (Router(migrates=False), ["W007"]),
    ],
)
def test_routers(settings, router, expected):
    settings.DATABASE_ROUTERS = [router]
    assert list(found()) == expected


@pytest.mark.parametrize(
    ("database", "expected"),
    [
        (SQLITE, []),
        ({}, ["W008"]),
        (SQLITE | {"AUTOCOMMIT": False}, ["W009"]),
        (SQLITE | {"NAME": ":memory:"}, ["W010"]),
        (SQLITE | {"OPTIONS": {"transaction_mode": "deferred"}}, []),
        (POSTGRES | {"OPTIONS": {"pool": {"min_size": 1, "max_size": 3}}}, ["W013"]),
        (POSTGRES | {"OPTIONS": {"pool": True}}, []),
        (POSTGRES | {"OPTIONS": {"pool": {"min_size": 2, "max_size": 16}}}, []),
    ],
)
def test_connections(monkeypatch, settings, database, expected):
    monkeypatch.setattr(checks.connection, "connections", ConnectionHandler({"default": dict(database)}))
    assert list(found()) == expected
    settings.TICKWHEEL = {"STORAGE": "memory"}
    assert found() == {}


@pytest.mark.parametrize(
    ("processes", "cores", "share"),
    [(None, 8, 0), (None, 1, 16), (0, 8, 16), (3, 8, 6), (4, 1, 0), (99, 1, 0)],
)
def test_the_pool_is_compared_with_the_workers_of_one_process(monkeypatch, settings, processes, cores, share):
    handler = ConnectionHandler({"default": POSTGRES | {"OPTIONS": {"pool": {"max_size": 4}}}})
    monkeypatch.setattr(checks.connection, "connections", handler)
    monkeypatch.setattr(choice, "usable_cores", lambda: cores)
    settings.TICKWHEEL = {"PROCESSES": processes}
    assert f"4 connections for the {share} workers" in found()["W013"] if share else found() == {}


@pytest.mark.parametrize(("vendor", "expected"), [("oracle", "E007"), ("mysql", "W012")])
def test_other_vendors(monkeypatch, vendor, expected):
    handler = ConnectionHandler({"default": SQLITE | {"OPTIONS": {"charset": "utf8"}}})
    handler["default"].vendor = vendor
    monkeypatch.setattr(checks.connection, "connections", handler)
    assert list(found()) == [expected]


@pytest.mark.parametrize(
    ("name", "too_old", "oldest"),
    [
        ("SQLite", (3, 32, 3), (3, 33, 0)),
        ("MariaDB", (10, 5, 9), (10, 6, 0)),
        ("MySQL", (5, 7, 44), (8, 0, 11)),
    ],
)
def test_old_versions(db, monkeypatch, name, too_old, oldest):
    connection = connections["default"]
    monkeypatch.setattr(connection, "display_name", name)
    monkeypatch.setattr(connection, "get_database_version", lambda: too_old)
    assert name in found_in_database()["E008"]
    monkeypatch.setattr(connection, "get_database_version", lambda: oldest)
    assert found_in_database() == {}
    monkeypatch.setattr(connection.features, "supports_json_field", False)
    assert list(found_in_database()) == ["E009"]
