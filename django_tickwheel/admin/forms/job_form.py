"""Running a function once, with no task."""

from typing import Any

from django.http import QueryDict

from django_tickwheel.admin.forms.call_fields import CallFields
from django_tickwheel.api import scheduler
from django_tickwheel.engine.jobs import define_job
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.function import JOB_OPTIONS
from django_tickwheel.instants import to_micros
from django_tickwheel.orm.editing import editing_on
from django_tickwheel.snapshots import RunSnapshot
from django_tickwheel.storage.database.connections import write_alias


class JobForm(CallFields):
    def __init__(self, data: QueryDict | None = None, *, draft: bool = False, **kwargs: Any) -> None:
        super().__init__(None if data is None else data.copy(), **kwargs)
        self.draft = draft or "_draft" in self.data
        self.add_arguments()
        self.defaults = {name: value for name, value in self.defaults.items() if name in JOB_OPTIONS}

    def clean(self) -> None:
        self.call = self.read_call()
        if self.errors:
            return
        try:
            define_job(self.call)
        except InvalidTask as error:
            for name, faults in self.placed(error).error_dict.items():
                self.add_error(name if name in self.fields else "function", faults)

    def enqueue(self) -> RunSnapshot:
        """A job leaves no audit entry by itself, but one that a person starts should."""
        with editing_on(write_alias()) as edit:
            run = scheduler.enqueue(**self.call)
            edit.now = to_micros(run.scheduled_for)  # The run's page finds the entry by this time.
            edit.audit("run_now", run.task_key, {"run": [None, run.id]})
        return run
