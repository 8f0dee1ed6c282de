from importlib import import_module

import django
import pytest

from django_tickwheel.functions import registry


def test_celery_tasks_are_registered_without_being_evaluated(write_module):
    write_module(
        "tasks",
        """\
        from celery import Celery, shared_task
        from django_tickwheel.functions import register

        app = Celery(set_as_current=False, autofinalize=False)  # evaluating a task would raise

        @register
        @app.task(bind=True, autoretry_for=[OSError], shared=False)
        def bound(self, team: int):
            "Mail it."

        @register
        @shared_task(name="another.name")
        def shared(team: int): ...
        """,
    )
    from celery import _state

    finalized = {app: app.finalized for app in _state._get_active_apps()}
    tasks = import_module("depot.tasks")
    assert registry.paths() == ["depot.tasks.bound", "depot.tasks.shared"]
    assert all(app.finalized == finalized.get(app, False) for app in _state._get_active_apps())
    tasks.app.finalize()
    for task in (tasks.bound, tasks.shared, tasks.app.tasks["depot.tasks.bound"]):
        function = registry.resolve(task)
        assert function.runs_on == "celery"
        assert [each.name for each in function.parameters] == ["team"]
        assert function.check(["7"], {}) == ([7], {})
    assert registry.resolve(tasks.bound).doc == "Mail it."


@pytest.mark.parametrize("package", ["django_tasks", *["django.tasks"] * (django.VERSION >= (6,))])
def test_a_django_task_does_not_count_its_context(write_module, settings, package):
    settings.TASKS = {"default": {"BACKEND": f"{package}.backends.immediate.ImmediateBackend"}}
    write_module(
        "tasks",
        f"""\
        from {package} import task
        from django_tickwheel.functions import register

        @register
        @task(takes_context=True)
        def send(context, team: int): ...
        """,
    )
    task = import_module("depot.tasks").send
    function = registry.resolve(task)
    assert (function.path, function.runs_on, function.call) == ("depot.tasks.send", "tasks", task.func)
    assert function.check(["7"], {}) == ([7], {})
