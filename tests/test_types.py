"""What users' type checkers make of the manual's examples, and of mistakes."""

import json
import re
import subprocess
import sys

import pytest

from django_tickwheel import options
from django_tickwheel.engine.definition import _READERS
from django_tickwheel.triggers import SCHEDULE_OPTIONS
from tests.test_docs import EXAMPLE, PAGES, ROOT

MISTAKES = """
from django_tickwheel import current_run, periodic, preview, register, scheduler

@register(retires=3)  # wrong
def send(user: int) -> None:
    current_run().progres(1)  # wrong

@periodic(intervall="5m")  # wrong
def poll() -> None: ...

@register(retries=3)
def greet(user: int) -> None: ...

greet("seven")  # wrong
scheduler.add("a", send, intervall="5m")  # wrong
scheduler.reset("a", send, interval="5m", retries="many")  # wrong
scheduler.enqueue(send, cron="* * * * *")  # wrong
preview(crom="* * * * *")  # wrong
scheduler.get("a").nextrun  # wrong

async def view() -> int:
    await scheduler.aadd("a", send, intervall="5m")  # wrong
    (await scheduler.aget("a")).nextrun  # wrong
    return (await scheduler.aenqueue(send, args=[7], retries=2)).id
"""


def test_the_typed_options_are_those_that_are_accepted():
    assert options.TaskOptions.__annotations__.keys() == {*_READERS, *SCHEDULE_OPTIONS, "args", "kwargs"}


def mypy(folder):
    rules = [
        "--check-untyped-defs",
        "--ignore-missing-imports",
        "--follow-imports=silent",
        "--allow-redefinition",
    ]
    command = [sys.executable, "-m", "mypy", "--config-file=", "--output=json", *rules, folder]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = [json.loads(line) for line in output.splitlines() if line.strip()]
    return [(e["file"], e["line"], e["code"], e["message"]) for e in found if e["severity"] == "error"]


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    command = [
        sys.executable,
        "-m",
        "pyright",
        "--outputjson",
        "--pythonpath",
        sys.executable,
        "--project",
        folder,
    ]
    found = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["generalDiagnostics"]
    errors = [e for e in found if e["severity"] == "error"]
    return [(e["file"], e["range"]["start"]["line"] + 1, e.get("rule"), e["message"]) for e in errors]


# The examples name the reader's own code, and a page may show two versions of one function.
NOT_OURS = {
    "name-defined",
    "no-redef",
    "reportUndefinedVariable",
    "reportMissingImports",
    "reportRedeclaration",
}


@pytest.mark.slow
@pytest.mark.parametrize("check", [mypy, pyright])
def test_the_manual_passes_and_mistakes_do_not(check, tmp_path):
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    for page in PAGES:
        code = [match[2] for match in EXAMPLE.finditer(page.read_text()) if match[1] == "python"]
        (tmp_path / f"page_{re.sub(r'[^a-z]', '_', page.stem.lower())}.py").write_text("\n".join(code))
    errors = [error for error in check(tmp_path) if error[2] not in NOT_OURS]
    assert [error for error in errors if not error[0].endswith("mistakes.py")] == []
    wrong = {number for number, line in enumerate(MISTAKES.splitlines(), 1) if line.endswith("# wrong")}
    assert {line for _, line, _, _ in errors} == wrong
