"""Celery tasks that are listed by name, as `celery:billing.close_day`, since their code is elsewhere."""

from typing import Any, NoReturn

from celery import Task  # type: ignore[import-untyped, unused-ignore]


class NamedTask(Task):  # type: ignore[misc, unused-ignore]
    """A task that is sent to Celery by name. Its arguments are passed on unchecked."""

    # It is in no app's registry. There it could hide the real task, and the project's workers would run it.
    typing = False

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LookupError(f"Only the name of {self.name} is known here, so it can be sent but not called.")


def named_task(name: str) -> Any:
    if not name:
        raise ValueError("give the task's name after the colon.")
    # Celery keeps a task's app and options on its class.
    return type(NamedTask.__name__, (NamedTask,), {"name": name, "__doc__": NamedTask.__doc__})()


def is_stand_in(app: Any) -> bool:
    """Whether this is the app that Celery makes up when the project's has not been loaded."""
    return bool(app.main == "default")
