from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db import models
from django.utils import timezone as django_timezone
from django.utils.translation import gettext_lazy as _

from django_tickwheel.engine import task as engine
from django_tickwheel.engine.run import DEFAULT_QUEUE
from django_tickwheel.functions import registry
from django_tickwheel.functions.function import DEFAULT_OPTIONS
from django_tickwheel.models.fields import FormerField, InstantField, KeyField, SparseIndex
from django_tickwheel.models.json_field import ExactJSONField
from django_tickwheel.models.querysets import EditedQuerySet
from django_tickwheel.models.task_reports import TaskReports
from django_tickwheel.models.writes import EditedModel


class TaskQuerySet(EditedQuerySet, TaskReports):  # type: ignore[override]
    def get_or_create(self, defaults: Any = None, **kwargs: Any) -> tuple[Any, bool]:
        return super().get_or_create(_with_path(defaults), **_with_path(kwargs))

    def update_or_create(
        self, defaults: Any = None, create_defaults: Any = None, **kwargs: Any
    ) -> tuple[Any, bool]:
        return super().update_or_create(
            _with_path(defaults), _with_path(create_defaults), **_with_path(kwargs)
        )


def _with_path(values: Any) -> Any:
    """Replaces a function by its path, or Django would call it. Only a lambda is meant to be called."""
    function = (values or {}).get("function", "")
    if isinstance(function, str) or getattr(function, "__name__", "") == "<lambda>":
        return values
    return {**values, "function": registry.resolve(function).path}


class PeriodicTask(EditedModel):
    """A function, its arguments and a trigger, under a unique key."""

    class State(models.TextChoices):
        ACTIVE = engine.ACTIVE, _("Active")
        PAUSED = engine.PAUSED, _("Paused")
        FINISHED = engine.FINISHED, _("Finished")
        RETIRED = engine.RETIRED, _("Retired")

    class Overlap(models.TextChoices):
        SKIP = "skip", _("Skip the new run")
        QUEUE = "queue", _("Queue every run")
        QUEUE_ONE = "queue_one", _("Queue one run")
        REPLACE = "replace", _("Cancel the old run")

    class Misfire(models.TextChoices):
        ONCE = "once", _("Run the latest, however late")
        SKIP = "skip", _("Run the latest only within the grace")
        ALL = "all", _("Run each in order")

    class OnExcluded(models.TextChoices):
        SKIP = "skip", _("Leave it out")
        NEXT = "next", _("Move it to the next working day")
        PREVIOUS = "previous", _("Move it to the previous working day")
        RECOUNT = "recount", _("Count only the days that are left")

    key = KeyField(_("key"), max_length=200)
    name = models.CharField(_("name"), max_length=200, blank=True)
    function = models.CharField(_("function"), max_length=255)
    args = ExactJSONField(_("positional arguments"), default=list, blank=True)
    kwargs = ExactJSONField(_("keyword arguments"), default=dict, blank=True)

    trigger = models.CharField(_("trigger"), max_length=100)
    trigger_config = models.CharField(_("trigger configuration"), max_length=1000, blank=True)
    start_time = InstantField(_("start time"), null=True, blank=True)
    end_time = InstantField(_("end time"), null=True, blank=True)
    timezone = models.CharField(_("time zone"), max_length=64, blank=True)
    jitter = models.DurationField(_("jitter"), default=timedelta, blank=True)
    exclude = models.JSONField(_("excluded calendars"), default=list, blank=True)
    on_excluded = models.CharField(
        _("on an excluded day"), max_length=10, choices=OnExcluded, default="skip", db_default="skip"
    )

    max_instances = models.IntegerField(_("runs at once"), default=1, null=True, blank=True)
    overlap = models.CharField(_("on overlap"), max_length=10, choices=Overlap, default=Overlap.SKIP)
    misfire = models.CharField(_("on misfire"), max_length=10, choices=Misfire, default=Misfire.ONCE)
    misfire_grace = models.DurationField(_("misfire grace"), null=True, blank=True)
    retries = models.IntegerField(_("retries"), default=0, blank=True)
    retry_delay = models.DurationField(_("retry delay"), default=timedelta(seconds=10), blank=True)
    timeout = models.DurationField(_("timeout"), null=True, blank=True)
    isolated = models.BooleanField(_("isolated"), default=False)
    fresh_process = models.BooleanField(_("fresh process"), default=False, db_default=False)
    critical = models.BooleanField(_("critical"), default=False)
    alert_after = models.IntegerField(_("failures before an alert"), null=True, blank=True)
    warn_after = models.DurationField(_("warn after"), null=True, blank=True)
    routing = ExactJSONField(_("routing options"), default=dict, blank=True)
    queue = KeyField(_("queue"), max_length=100, default=DEFAULT_QUEUE, db_default=DEFAULT_QUEUE)
    priority = models.SmallIntegerField(_("priority"), default=0, db_default=0, blank=True)

    state = models.CharField(_("state"), max_length=10, choices=State, default=State.ACTIVE)
    next_run_at = InstantField(_("next run"), null=True, editable=False)
    consecutive_failures = models.IntegerField(_("failures in a row"), default=0, editable=False)
    created_at = InstantField(_("added"), default=django_timezone.now, editable=False)
    paused_at = InstantField(_("paused"), null=True, editable=False)
    pause_note = models.TextField(_("pause note"), blank=True, editable=False)
    declared_in = models.CharField(_("declared in"), max_length=255, blank=True, editable=False)
    problem = models.TextField(_("problem"), blank=True, editable=False)
    meta = ExactJSONField(_("captured by middleware"), null=True, editable=False)

    # The scheduler's bookkeeping, as `engine.task` describes it. A row written past this class, as in
    # a data migration, starts out parked, which makes the next node validate and schedule it.
    revision = models.BigIntegerField(default=0, editable=False)
    anchor = models.BigIntegerField(default=0, editable=False)
    next_at = models.BigIntegerField(null=True, editable=False)
    due_at = models.BigIntegerField(null=True, editable=False)
    served_at = models.BigIntegerField(null=True, editable=False)
    ran_early_until = models.BigIntegerField(null=True, editable=False)
    parked = models.BooleanField(default=True, db_default=False, editable=False)
    alerts = models.SmallIntegerField(default=0, editable=False)
    fingerprints = models.JSONField(default=list, editable=False)
    waiting = FormerField()
    waiting_at = FormerField()

    objects = TaskQuerySet.as_manager()
    natural_field = "key"

    left_to_defaults: Collection[str] = ()  # These options were not given to the constructor.

    class Meta:
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        permissions = [("operate_periodictask", _("Can pause, resume, run and cancel task"))]
        # Not `unique=True`, for which PostgreSQL gets a second index that every run would have to update.
        constraints = [models.UniqueConstraint(fields=["key"], name="tickwheel_task_key")]
        indexes = [
            # Polling for due tasks.
            SparseIndex(
                fields=["due_at"],
                name="tickwheel_task_due",
                only=models.Q(due_at__isnull=False),
                vendors=["postgresql", "sqlite"],
            ),
            # Finding parked tasks, and active ones that wait for a run to end before their next instant.
            SparseIndex(
                fields=["parked"],
                name="tickwheel_task_parked",
                only=models.Q(parked=True),
                vendors=["postgresql", "sqlite"],
            ),
            SparseIndex(
                fields=["state", "next_at"],
                name="tickwheel_task_awaiting",
                only=models.Q(state=engine.ACTIVE, next_at__isnull=True),
                vendors=["postgresql", "sqlite"],
            ),
            # Reconciling declarations.
            SparseIndex(
                fields=["declared_in"],
                name="tickwheel_task_declared",
                only=models.Q(declared_in__gt=""),
                vendors=["postgresql", "sqlite"],
            ),
        ]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if kwargs:
            self.left_to_defaults = [name for name in DEFAULT_OPTIONS if name not in kwargs]
        super().__init__(*args, **kwargs)

    def __str__(self) -> str:
        return self.name or self.key

    def natural_key(self) -> tuple[str]:
        return (str(self.key).strip(),)

    natural_key.dependencies = ["tickwheel.calendar"]  # type: ignore[attr-defined]
