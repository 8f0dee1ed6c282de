import functools
import subprocess
import sys

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import register, registry

PATH = f"{__name__}.send_report"


def send_report(team: int):
    """Mail the report.

    To the team.
    """


async def refresh():
    pass


def generator():
    yield


class Mailer:
    def send(self):
        pass


def make_closure():
    def inner():
        pass

    return inner


def refusal(function):
    with pytest.raises(InvalidTask) as caught:
        registry.resolve(function)
    return caught.value.message_dict["function"][0]


def test_a_registered_function_is_itself_and_is_described():
    assert register(send_report) is send_report
    assert register(aliases=[])(refresh) is refresh
    function = registry.resolve(send_report)
    assert (function.path, function.call, function.runs_on) == (PATH, send_report, "")
    assert function.doc == "Mail the report.\n\nTo the team."
    assert [(each.name, each.annotation, each.required) for each in function.parameters] == [
        ("team", int, True)
    ]
    assert [each.is_async for each in registry.all()] == [True, False]


@pytest.mark.parametrize("spelling", [PATH, f"  {PATH}\n", f"{__name__}:send_report", "old.report"])
def test_paths_as_people_type_them(spelling):
    register(aliases=["old.report"])(send_report)
    assert registry.resolve(spelling).path == PATH
    assert registry.paths() == ["old.report", PATH]
    assert len(registry.all()) == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: None, "lambda"),
        (make_closure(), "inside another function"),
        (Mailer().send, "bound method"),
        (generator, "generator"),
        (functools.partial(send_report, 1), "no import path"),
        (None, "not NoneType"),
    ],
)
def test_what_cannot_be_found_again_is_refused(function, cause):
    assert cause in refusal(function)
    with pytest.raises(InvalidTask, match=cause):
        register(function)


def test_an_unregistered_path_is_never_imported(write_module):
    write_module("secret", "def run(): ...")
    assert "not a registered function" in refusal("depot.secret.run")
    assert "not a registered function" in refusal(send_report)
    assert registry.find("depot.secret.run") is None
    assert "depot" not in sys.modules


@pytest.mark.parametrize("typo", [PATH[:-1], PATH.upper(), "send_report"])
def test_a_near_miss_gets_a_suggestion(typo):
    register(send_report)
    assert f"Did you mean {PATH}?" in refusal(typo)


def test_a_wrapper_is_not_taken_for_the_function_inside_it():
    register(send_report)
    assert "above other decorators" in refusal(functools.wraps(send_report)(lambda team: None))


@pytest.mark.parametrize("order", [1, -1])
def test_an_alias_cannot_take_a_real_path(order):
    for function, aliases in [(send_report, []), (refresh, [PATH])][::order]:
        register(function, aliases=aliases)
    assert registry.find(PATH).target is send_report
    assert "names both" in registry.problems[0]


def test_importing_loads_nothing_heavy_and_starts_nothing():
    script = (
        "import sys, threading, django_tickwheel.functions\n"
        "assert not {'pydantic', 'celery'} & set(sys.modules) and threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
