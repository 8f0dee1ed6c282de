"""Functions and commands that are listed in the settings, from `add` to their output, on a real node."""

import json
import platform

import pytest

pytestmark = pytest.mark.slow


def test_listed_functions_and_commands_run_with_their_output_kept(site):
    sessions = "INSERT INTO django_session VALUES ('old', '', '2001-01-01'), ('new', '', '2037-01-01')"
    site.sql(sessions)
    node = site.start_node()
    site.python("""
        from django_tickwheel import scheduler
        scheduler.add("sessions", "manage.clearsessions", at="2020-01-01")
        scheduler.add("version", "platform.python_version", at="2020-01-01")
        scheduler.add("print", "builtins.print", args=["Hello"], at="2020-01-01")
        scheduler.add("wrong", "manage.showmigrations", args=["nothing"], at="2020-01-01")
        scheduler.add("plan", "manage.showmigrations", args=["sessions"], interval="1d", timeout="1m")
    """)
    isolated = json.loads(site.manage("tickwheel", "run", "plan", "--timeout", "60s", "--json").stdout)
    assert isolated["output"] == "sessions\n [X] 0001_initial\n"
    assert site.manage("tickwheel", "health", "--local").stdout.startswith("Healthy.")
    assert node.stop() == 0

    rows = site.sql("SELECT task_key, status, output, result FROM tickwheel_taskrun")
    status, output, result = ({row[0]: row[column] for row in rows} for column in (1, 2, 3))
    assert [key for key in status if status[key] != "succeeded"] == ["wrong"]
    assert site.sql("SELECT session_key FROM django_session") == [("new",)]
    assert platform.python_version() in result["version"]
    assert output["print"] == "Hello\n"
    assert "No installed app with label 'nothing'" in output["wrong"]


def test_a_command_that_is_not_listed_is_refused(site):
    done = site.manage("tickwheel", "add", "x", "manage.flush", "--interval", "1d", check=False)
    assert (done.returncode, "not a registered function" in done.stderr) == (2, True)
