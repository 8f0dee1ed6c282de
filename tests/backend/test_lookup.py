import sys

import pytest

from django_tickwheel.functions import registry

TASK = "@task\ndef work(): return 1\n"


def test_a_node_imports_a_module_of_an_installed_app(depot, jobs, simulate):
    with simulate() as simulation:
        jobs.echo.enqueue(5)
        depot.forget()
        assert [run.result for run in simulation.advance()] == [5]
    assert sys.modules["depot.jobs"] is not jobs


def test_tasks_in_classes_and_under_other_names(depot):
    depot.write(
        "depot.odd",
        """
        class Mailer:
            @task
            def send(): ...

        def tidy(): ...

        tidy_later = task(tidy)
        """,
    )
    assert registry.find_stored("depot.odd.Mailer.send").target.name == "send"
    assert registry.find_stored("depot.odd.tidy").target is sys.modules["depot.odd"].tidy_later


def test_nothing_else_is_found_or_imported(depot):
    depot.write("depot.mixed", f"from os import getcwd\ndef plain(): ...\n{TASK}")
    depot.write("depot.__main__", TASK)
    depot.write("outside", TASK)
    paths = ["depot.mixed.plain", "depot.mixed.getcwd", "depot.mixed.work.func", "os.getcwd", "depot.no.work"]
    for path in [*paths, "depot.__main__.work", "outside.work", "outside.work@default", "", ".", "depot"]:
        assert registry.find_stored(path) is None, path
    assert not {"outside", "depot.__main__"} & sys.modules.keys()


def test_a_task_outside_the_apps_is_found_once_the_project_has_imported_it(depot):
    module = depot.load("outside", TASK)
    assert registry.find_stored("outside.work").target is module.work


def test_nothing_is_imported_where_tickwheel_is_not_a_backend(depot, settings):
    settings.TASKS = {"default": settings.TASKS["immediate"]}
    depot.write("depot.unused", TASK)
    assert registry.find_stored("depot.unused.work") is None
    assert "depot.unused" not in sys.modules


def test_a_broken_module_is_tried_once_a_minute_and_logged_once(depot, caplog, monkeypatch):
    now = [0]
    monkeypatch.setattr("django_tickwheel.functions.task_lookup.monotonic", lambda: now[0])
    sys.modules["depot"].tries = 0
    depot.write("depot.broken", f"import depot\ndepot.tries += 1\nif depot.tries < 3: exit(1)\n{TASK}")
    for now[0] in (0, 1, 59, 61, 62):
        assert registry.find_stored("depot.broken.work") is None
    assert sys.modules["depot"].tries == 2
    assert ["Importing depot.broken failed" in message for message in caplog.messages] == [True]
    now[0] = 122
    assert registry.find_stored("depot.broken.work")


@pytest.mark.django_db
def test_a_task_that_no_node_could_find_is_refused(depot):
    module = depot.load("depot.hidden", "def work(): ...\ntasks = [task(work)]")
    with pytest.raises(depot.invalid, match="No node could find it"):
        module.tasks[0].enqueue()


@pytest.mark.django_db
def test_the_admin_shows_the_run_but_does_not_offer_the_task(jobs, admin_client):
    result = jobs.echo.enqueue(1)
    page = f"/admin/tickwheel/taskrun/{result.id.partition('-')[0]}/change/"
    assert "depot.jobs.echo" in admin_client.get(page, follow=True).text
    add = "/admin/tickwheel/periodictask/add/"
    assert "depot.jobs.echo" not in admin_client.get(add).text
    response = admin_client.post(add, {"key": "k", "function": "depot.jobs.echo"})
    assert "function" in response.context["adminform"].form.errors
