"""Finding runs by task, status, queue and time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin import trail
from django_tickwheel.admin.paging import NewestFirstList
from django_tickwheel.admin.queries import (
    Origin,
    Status,
    all_runs,
    all_tasks,
    brief,
    history,
    in_order,
    latest_on_timeline,
    scrub_failures,
)
from django_tickwheel.admin.runs import gaps
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import FAILURES
from django_tickwheel.functions import registry
from django_tickwheel.instants import in_utc, to_datetime
from django_tickwheel.models import TaskRun
from django_tickwheel.templatetags.tickwheel_admin import clock_to_the_minute, left_to_right
from django_tickwheel.triggers import parse_moment

GROUPS = {"failures": FAILURES, "unserved": frozenset({Status.SKIPPED, Status.MISSED})}
_PERIODS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7)}
_MOST_TASKS = 100
_SHORT_HISTORY = 50_000  # So few runs are sorted sooner than they are found in the index of instants.


class StatusFilter(admin.SimpleListFilter):
    title, parameter_name = _("status"), "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        groups = [("failures", _("Any failure")), ("unserved", _("Skipped or missed"))]
        return [*groups, *TaskRun.Status.choices]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset  # RunList asks for one status at a time.


class KindFilter(admin.SimpleListFilter):
    title, parameter_name = _("kind"), "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("jobs", _("Jobs")), ("tasks", _("Runs of tasks"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() == "jobs":
            return queryset.filter(
                task=None, origin=Origin.JOB
            )  # A project with few jobs finds them by an index.
        return queryset.exclude(origin=Origin.JOB) if self.value() == "tasks" else queryset


class TaskFilter(admin.SimpleListFilter):
    """Lists only the chosen task: there may be 100,000. The search box finds the others."""

    title, parameter_name = _("task"), "task"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        if (chosen := self.value()) is None:
            return []
        if not chosen.isdecimal() or len(chosen) > 18:
            raise IncorrectLookupParameters
        return [(chosen, all_tasks().filter(pk=chosen).values_list("name", flat=True).first() or chosen)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset  # RunList filters, so that it can choose the index.


class TimeFilter(admin.SimpleListFilter):
    title, parameter_name = _("time"), "within"

    def __init__(self, request: HttpRequest, params: dict[str, Any], *args: Any) -> None:
        super().__init__(request, params, *args)
        self.remarks: list[str] = []
        self.ends = {name: self._read(name, params.pop(name, [""])[-1]) for name in ("since", "until")}
        period = _PERIODS.get(self.value() or "")
        self.since = to_datetime(current_time()) - period if period else self.ends["since"]
        if any(self.ends.values()):
            ends = [clock_to_the_minute(end) if end else "…" for end in self.ends.values()]
            self.range_in_words = left_to_right(" → ".join(ends))

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("hour", _("Last hour")), ("day", _("Last 24 hours")), ("week", _("Last 7 days"))]

    def expected_parameters(self) -> list[str | None]:
        return ["within", "since", "until"]

    def choices(self, changelist: Any) -> Iterator[Any]:
        own = self.expected_parameters()
        self.other_params = {name: value for name, value in changelist.params.items() if name not in own}
        for value, label in [(None, _("Any time")), *self.lookup_choices]:
            selected = self.value() == value and not any(self.ends.values())
            link = changelist.get_query_string({"within": value}, own)
            yield {"selected": selected, "query_string": link, "display": label}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        until = self.ends["until"]  # RunList applies `since`, as a gap may reach past it.
        return queryset.filter(scheduled_for__lt=until) if until else queryset

    def _read(self, name: str, text: str) -> datetime | None:
        zone = timezone.get_current_timezone()
        try:
            return to_datetime(parse_moment(text, zone), zone) if text else None
        except ValueError as error:
            problem = _("This time is left out of the filter: %(reason)s") % {"reason": error}
        with suppress(ValueError, OverflowError):
            if (wall := parse_datetime(text.strip())) and timezone.is_naive(wall):
                first, second = (wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
                if in_utc(first) < in_utc(second):
                    remark = _("%(time)s happens twice in %(zone)s, as the clocks go back. Both are listed.")
                    self.remarks.append(
                        remark % {"time": left_to_right(f"{wall:%Y-%m-%d %H:%M}"), "zone": zone}
                    )
                    return first if name == "since" else second
        self.remarks.append(problem)
        return None


class RunList(NewestFirstList):
    def get_filters_params(self, params: Any = None) -> Any:
        if self.query.strip():  # The search box chooses tasks, in place of the one that was chosen.
            self.params.pop("task", None)
            self.filter_params.pop("task", None)
        return super().get_filters_params(params)

    def get_results(self, request: HttpRequest) -> None:
        self.old_keys: set[str] = set()  # Runs whose task has been removed are found by these.
        self.task_ids = self._chosen_tasks(request)
        super().get_results(request)

    def newest(self, count: int, before: int | None) -> list[Any]:
        by_instant = any(
            self.params.get(name) for name in ("status", "kind", "queue", "within", "since", "until")
        )
        ids = self._by_instant(count, before) if by_instant else self._by_id(count, before)
        runs = in_order(brief(all_runs()), ids)
        scrub_failures(runs)
        return runs

    def _chosen_tasks(self, request: HttpRequest) -> list[int] | None:
        """The ids of the tasks to list, or None for all. With no ids, runs without a task are searched."""
        if "task" in self.params:
            return [int(self.params["task"])]
        if not (text := self.query.strip()):
            return None
        if self.params.get("kind") == "jobs":
            return []
        tasks = all_tasks().values_list("pk", flat=True)
        ids = list(tasks.filter(key=text))
        if ids or all_runs().filter(task=None, task_key=text).exists():
            self.old_keys = trail.keys_after(text, _MOST_TASKS)
        else:
            similar = tasks.filter(Q(key__icontains=text) | Q(name__icontains=text))
            ids = list(similar[: _MOST_TASKS + 1])
            if len(ids) <= _MOST_TASKS:
                self.old_keys = trail.keys_once_called(text, _MOST_TASKS)
        ids += tasks.filter(key__in=self.old_keys).exclude(pk__in=ids)
        if len(ids) > _MOST_TASKS:
            warning = _("More than %(limit)d tasks match. These are the runs of the first %(limit)d.")
            self.model_admin.message_user(request, warning % {"limit": _MOST_TASKS}, messages.WARNING)
        return ids[:_MOST_TASKS]

    def _of_no_task(self, runs: QuerySet[Any]) -> QuerySet[Any]:
        text = self.query.strip()
        paths = [function.path for function in registry.all() if text.casefold() in function.path.casefold()]
        keys = {text, *self.old_keys}
        return runs.filter(Q(task_key__in=keys) | Q(origin=Origin.JOB, function__in=paths), task=None)

    def _of_chosen_tasks(self, runs: QuerySet[Any]) -> QuerySet[Any]:
        if self.task_ids is None:
            return runs
        if not self.task_ids:
            return self._of_no_task(runs)
        removed = Q(task=None, task_key__in=self.old_keys) if self.old_keys else Q()
        return runs.filter(Q(task__in=self.task_ids) | removed)

    def _by_id(self, count: int, before: int | None) -> list[int]:
        runs = self.queryset if before is None else self.queryset.filter(pk__lt=before)
        if self.task_ids and len(self.task_ids) == 1 and not self.old_keys:
            runs = history(self.task_ids[0], runs)
        else:
            runs = self._of_chosen_tasks(runs).order_by("-pk")
        return list(runs.values_list("pk", flat=True)[:count])

    def _by_instant(self, count: int, before: int | None) -> list[int]:
        status = self.params.get("status")
        statuses = set(Status.values) & GROUPS.get(status, {status}) if status else set(Status.values)
        runs = self._of_chosen_tasks(self.queryset)
        if before is not None:
            last = all_runs().filter(pk=before).values_list("scheduled_for", flat=True).first()
            if last is None:  # That run has been pruned, and so have all before it.
                return []
            runs = runs.filter(Q(scheduled_for__lt=last) | Q(pk__lt=before), scheduled_for__lte=last)
        since = next((spec.since for spec in self.filter_specs if isinstance(spec, TimeFilter)), None)
        ids = self._latest(runs.filter(scheduled_for__gte=since) if since else runs, statuses, count)
        if since and len(ids) < count:
            earlier = runs.filter(gaps.reaching(since))
            ids += self._latest(earlier, statuses & {Status.MISSED, Status.SKIPPED}, count - len(ids))
        return ids

    def _latest(self, runs: QuerySet[Any], statuses: Iterable[str], count: int) -> list[int]:
        if self.task_ids is None or self._of_chosen_tasks(all_runs())[_SHORT_HISTORY:].exists():
            return latest_on_timeline(runs, self._parts(statuses), count)
        # Lower() changes no status, but keeps the planner off the timeline index.
        runs = runs.alias(outcome=Lower("status")).filter(outcome__in=statuses)
        return list(runs.order_by("-scheduled_for", "-pk").values_list("pk", flat=True)[:count])

    def _parts(self, statuses: Iterable[str]) -> Iterator[Q]:
        """Queued runs are asked for in ways that let an index lead past a flood of waiting jobs."""
        for status in statuses:
            if status == Status.QUEUED and self.params.get("kind") == "tasks":
                yield Q(status=Status.QUEUED, task__isnull=False)
            elif status == Status.QUEUED and self.params.get("queue"):
                yield Q(status=Status.QUEUED, claimable_at__isnull=False)
                yield Q(status=Status.QUEUED, claimable_at=None, task__isnull=False)
            else:
                yield Q(status=status)
