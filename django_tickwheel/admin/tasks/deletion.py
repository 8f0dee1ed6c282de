"""Deleting tasks in bulk, and what stands in the way of changing a calendar."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.base import TickwheelAdmin
from django_tickwheel.admin.queries import first_and_count
from django_tickwheel.admin.tasks.selections import in_batches
from django_tickwheel.api import scheduler
from django_tickwheel.engine.task import RETIRED
from django_tickwheel.errors import InvalidTask

_LISTED = 20
_CHECKED_FIRST = 100  # The others are checked on confirming, so that the question comes quickly.


class TaskDeletion(TickwheelAdmin):
    @admin.action(description=_("Delete selected tasks"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
        """With the checks of Django's own, which would put every row on the confirmation page."""
        removable = Q(declared_in="") | Q(state=RETIRED)
        tasks, count = first_and_count(queryset.filter(removable), _CHECKED_FIRST)
        if confirmed := bool(request.POST.get("post")):
            ids = list(queryset.filter(removable).values_list("pk", flat=True))
        else:
            ids = [task.pk for task in tasks]
        found = self._consequences(request, in_batches(self.get_queryset(request), ids))
        if confirmed and not found["forbidden"] and not found["protected"]:
            with transaction.atomic(queryset.db):
                for batch in in_batches(self.get_queryset(request), ids):
                    self.log_deletions(request, batch)
                    self.delete_queryset(request, batch)
            message = ngettext("Deleted %d task.", "Deleted %d tasks.", len(ids)) % len(ids)
            self.message_user(request, message, messages.SUCCESS)
            return None
        return self.page(
            request,
            "delete_tasks.html",
            _("Delete tasks"),
            tasks=tasks[:_LISTED],
            count=count,
            unlisted=max(count - _LISTED, 0),
            checked=len(ids),
            declared=queryset.exclude(removable).count(),
            selected=request.POST.getlist(ACTION_CHECKBOX_NAME),
            select_across=request.POST.get("select_across", "0"),
            **found,
        )

    def _consequences(self, request: HttpRequest, batches: Iterable[QuerySet[Any]]) -> dict[str, Any]:
        cascades: Counter[str] = Counter()
        forbidden: set[str] = set()
        protected: list[str] = []
        for batch in batches:
            _listing, counts, lacking, protecting = self.get_deleted_objects(batch, request)
            cascades.update({str(name): count for name, count in counts.items()})
            forbidden.update(map(str, lacking))
            protected += protecting
        del cascades[str(self.opts.verbose_name_plural)]
        return {
            "cascades": sorted(cascades.items()),
            "forbidden": sorted(forbidden),
            "protected": protected[:_LISTED],
            "more_protected": len(protected[_LISTED:]),
        }


class CalendarProtection(TickwheelAdmin):
    """Tasks keep a calendar from being deleted or renamed. Only those who may see tasks are told which."""

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, lacking, protected = super().get_deleted_objects(objs, request)
        keys = sorted({key for each in objs for key in scheduler.storage.tasks.keys_excluding(each.name)})
        if self.abilities(request)["tasks"]:
            tasks = [_("Task: %s") % key for key in keys[:_LISTED]]
        else:
            tasks = [ngettext("%d task", "%d tasks", len(keys)) % len(keys)] if keys else []
        return deleted, counts, lacking, [*protected, *tasks]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        try:
            super().save_model(request, obj, form, change)
        except InvalidTask as error:
            taken = self.get_queryset(request).filter(name=obj.name).exclude(pk=obj.pk)
            if "name" not in error.message_dict or self.abilities(request)["tasks"] or taken.exists():
                raise
            message = _("Tasks exclude this calendar, and this change would leave one unable to run.")
            raise InvalidTask({"name": str(message)}) from error
