"""Installed away from the checkout, the app works in a new project with only INSTALLED_APPS changed."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.site import Site
from tests.support.tools import require_program, unavailable
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

CHECKOUT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]

TASKS = """
    from pathlib import Path

    from django_tickwheel import register

    @register
    def greet(name: str) -> None:
        Path("greetings").write_text(f"Hello, {name}")
"""

ADD_TASK = """
    from django.utils import timezone

    from django_tickwheel import scheduler

    scheduler.add("first-greeting", "shop.tasks.greet", args=["Ada"], at=timezone.now())
"""

OPEN_ADMIN = """
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("admin"))
    print(client.get("/admin/tickwheel/periodictask/").text)
"""


def built_wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    require_program("git")
    if not (CHECKOUT / ".git").exists():
        unavailable("a git clone")
    return f"git+{CHECKOUT.as_uri()}"


def assets(package):
    return {
        path.relative_to(package)
        for folder in ("templates", "static", "locale")
        for path in (package / folder).rglob("*.*")
    }


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_a_new_project_runs_a_task_and_shows_it_in_the_admin(source, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run([*PIP, "--python", python, "install", "--no-compile", source(tmp_path)], check=True)

    with Site(TASKS, executable=python) as site:
        installed = Path(site.python("import django_tickwheel; print(*django_tickwheel.__path__)"))
        assert installed.is_relative_to(tmp_path)
        assert (installed / "py.typed").exists()
        assert {path.parts[0] for path in assets(installed)} == {"locale", "static", "templates"}
        assert assets(installed) == assets(CHECKOUT / "django_tickwheel")
        site.manage("check", "--fail-level", "WARNING")
        site.manage("makemigrations", "--check")

        site.python(ADD_TASK)
        node = site.start_node()
        wait_until(lambda: site.lines("greetings") == ["Hello, Ada"], 30, explain=node.output)
        assert node.stop() == 0

        assert site.sql("SELECT status FROM tickwheel_taskrun") == [("succeeded",)]
        assert "first-greeting" in site.python(OPEN_ADMIN)
