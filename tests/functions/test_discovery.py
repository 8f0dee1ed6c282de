import json

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import discover, registry


@pytest.fixture
def depot(write_module, settings):
    write_module(
        "management/commands/restock",
        """\
        from django.core.management import BaseCommand

        class Command(BaseCommand):
            help = "Fill the shelves."

            def add_arguments(self, parser):
                parser.add_argument("shelf", type=int)
                parser.add_argument("--days", type=int, default=1)
                parser.add_argument("--speed", choices=["slow", "fast"])
                parser.add_argument("--dry-run", action="store_true")
                parser.add_argument("--noinput", dest="interactive", action="store_false")

            def handle(self, shelf, days, interactive, **options):
                self.stdout.write(repr((shelf, days, interactive)))
        """,
    )
    settings.INSTALLED_APPS = ["depot"]
    return write_module


def test_each_apps_tasks_module_is_found(depot):
    depot("tasks", "from django_tickwheel.functions import register\n@register\ndef count(): ...")
    discover([], [])
    assert (registry.paths(), registry.problems) == (["depot.tasks.count"], [])


@pytest.mark.parametrize("source", ["import absent_queue", "from .base import task", "raise LookupError"])
def test_a_tasks_module_for_another_queue_is_left_out(depot, source):
    depot("base", "import os, django.db\nfrom absent_queue import task\nfrom . import tasks")
    depot("tasks", source)
    discover([], [])
    assert (registry.paths(), registry.problems) == ([], [])


@pytest.mark.parametrize(
    "rest",
    [
        "import django_tickwheel",
        "from .plans import nightly",
        "from . import plans",
        "import depot.plans",
        "(",
    ],
)
def test_an_error_in_a_tasks_module_that_may_use_tickwheel_is_raised(depot, rest):
    depot("plans", "from django_tickwheel import periodic\nnightly = periodic(cron='@daily')")
    depot("tasks", f"import misspelt\n{rest}")
    with pytest.raises((ImportError, SyntaxError)):
        discover([], [])


def test_a_decorator_above_register_is_reported(depot):
    depot(
        "tasks",
        """\
        from django.db import transaction
        from django_tickwheel.functions import register

        @transaction.atomic
        @register
        def count(): ...
        """,
    )
    discover([], [])
    assert "would run without the decorators" in registry.problems[0]


def test_a_listed_function_keeps_the_listed_path(depot):
    discover([" os.path:basename ", "time.time"], [])
    assert registry.find("os.path.basename").bind('[["a/b"], {}]')() == "b"
    assert registry.find("time.time").check([], {}) == ([], {})


def test_bad_entries_are_collected(depot):
    discover(["no.such", "os.sep", "ast.walk", "nodots", 7, "os.getpid"], ["nosuch"])
    assert len(registry.problems) == 6
    assert registry.paths() == ["os.getpid"]


def test_a_command_runs_unattended_with_parsed_options(depot, capsys):
    discover([], ["restock"])
    command = registry.resolve("manage.restock")
    stored = command.check([3], {"days": "7"})
    assert capsys.readouterr().out == ""
    assert command.bind(json.dumps(stored))() is None
    assert capsys.readouterr().out == "(3, 7, False)\n"
    assert command.doc == "Fill the shelves."


@pytest.mark.parametrize(
    ("args", "kwargs", "option", "cause"),
    [
        ([], {}, "args", "shelf"),
        (["x"], {"days": 2}, "args", "invalid int"),
        ([1, "--help"], {}, "args", "would not run"),
        ([1], {"dys": 2}, "kwargs", "Unknown option"),
        ([1], {"days": "x"}, "kwargs", "days"),
        ([1], {"speed": "warp"}, "kwargs", "slow, fast"),
        ([1], {"dry_run": "false"}, "kwargs", "true or false"),
        ([1], {"stdout": "log"}, "kwargs", "cannot be set"),
    ],
)
def test_a_commands_parser_checks_its_arguments(depot, args, kwargs, option, cause):
    discover([], ["restock"])
    with pytest.raises(InvalidTask) as caught:
        registry.find("manage.restock").check(args, kwargs)
    assert cause in caught.value.message_dict[option][0]
