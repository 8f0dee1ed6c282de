"""The class that `TASKS` names. Enqueueing a task adds a job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured

from django_tickwheel.api import scheduler
from django_tickwheel.backend.ids import run_id_in
from django_tickwheel.backend.packages import Package, package_of_backend, package_of_task, usual_package
from django_tickwheel.backend.results import TaskJob, may_read, read_attempts, result_of, stored_arguments
from django_tickwheel.conf import get_config
from django_tickwheel.engine.definition import read_options
from django_tickwheel.engine.jobs import define_job
from django_tickwheel.engine.queues import read_queue
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.functions.django_tasks import BACKEND_OPTIONS, TaskFunction, backend_options

if TYPE_CHECKING:
    from django.tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = usual_package().base_backend


class Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True
    runs_in_tickwheel = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._params = params

    @property
    def task_class(self) -> Any:  # type: ignore[override]
        return self._package.base.Task

    @cached_property
    def _package(self) -> Package:
        return package_of_backend(self)

    def validate_task(self, task: Any) -> None:
        if "QUEUES" not in self._params:
            self.queues = set()
            with suppress(ImproperlyConfigured):  # This runs at import. A system check reports bad settings.
                self.queues = set(get_config().queues)
        package_of_task(task).base_backend.validate_task(self, task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """The job is stored with one insert, in the caller's transaction."""
        self.validate_task(task)
        package = package_of_task(task)
        # Going through JSON makes every key text, as it will be for the function.
        arguments = json.dumps(package.normalize_json([args, kwargs]))
        try:
            function = registry.resolve_task(task, self.alias)
            job = TaskJob(*define_job(_job_spec(task, function, arguments), function.untyped))
            scheduler.add_jobs([job])
        except InvalidTask as error:
            raise package.invalid_task(f"{task.module_path} cannot be enqueued. {_faults(error)}") from None
        result = result_of(function, [job.run], arguments, task)
        package.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        attempts = read_attempts(run_id) if (run_id := run_id_in(result_id)) else []
        function = registry.find_stored(attempts[0].group.function) if attempts else None
        if not isinstance(function, TaskFunction) or not may_read(attempts[0]):
            raise self._package.does_not_exist(result_id)
        return result_of(function, attempts, stored_arguments(attempts[0]))

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return [Error(f"TASKS[{self.alias!r}]{fault}", id="tickwheel.E020") for fault in self._find_faults()]

    def _find_faults(self) -> Iterator[str]:
        if not apps.is_installed("django_tickwheel"):
            yield " needs 'django_tickwheel' in INSTALLED_APPS."
        if not isinstance(self.options, Mapping):
            yield "['OPTIONS'] must be a dict."
        errors: dict[str, Any] = {}
        options = backend_options(self.alias)
        for name in sorted(options.keys() - BACKEND_OPTIONS):
            errors[name] = f"There is no such option. Choose from: {', '.join(BACKEND_OPTIONS)}."
        with suppress(ImproperlyConfigured):  # Another check reports a bad TICKWHEEL.
            yield from self._find_queue_faults()
            read_options({name: value for name, value in options.items() if name not in errors}, errors)
        for name, fault in errors.items():
            yield f"['OPTIONS'][{name!r}]: {fault}"

    def _find_queue_faults(self) -> Iterator[str]:
        names = self._params.get("QUEUES", ())
        if isinstance(names, str):
            yield f"['QUEUES'] must be a list, such as [{names!r}]."
            return
        for name in names:
            try:
                read_queue(name)
            except ValueError as error:
                yield f"['QUEUES']: {error}"


def _job_spec(task: Any, function: TaskFunction, arguments: str) -> dict[str, Any]:
    """A queue or priority is passed on only if `using` has changed it, so that defaults apply otherwise."""
    args, kwargs = json.loads(arguments)
    spec = {"args": args, "kwargs": kwargs, "at": task.run_after}
    if task.queue_name != function.target.queue_name:
        spec["queue"] = task.queue_name
    if task.priority != function.target.priority:
        spec["priority"] = int(task.priority)
    return spec


def _faults(error: InvalidTask) -> str:
    return " ".join(f"{name}: {' '.join(texts)}" for name, texts in error.message_dict.items())
