"""Deleting tasks in bulk."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.base import TickwheelAdmin
from django_tickwheel.admin.queries import State, all_tasks, in_batches, in_order

_LISTED = 20
_CHECKED_FIRST = 100  # The others are checked on confirming, so that the question comes quickly.


class TaskDeletion(TickwheelAdmin):
    @admin.action(description=_("Delete selected tasks"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
        """It makes the checks of Django's own action, but does not list every row for confirming."""
        removable = Q(declared_in="") | Q(state=State.RETIRED)
        selected = queryset.filter(removable).values_list("pk", flat=True)
        confirmed = bool(request.POST.get("post"))
        ids = list(selected if confirmed else selected[:_CHECKED_FIRST])
        found = self._consequences(request, in_batches(self.get_queryset(request), ids))
        if confirmed and not found["forbidden"] and not found["protected"]:
            with transaction.atomic(queryset.db):
                for batch in in_batches(self.get_queryset(request), ids):
                    self.log_deletions(request, batch)
                    self.delete_queryset(request, batch)
            message = ngettext("Deleted %d task.", "Deleted %d tasks.", len(ids)) % len(ids)
            self.succeed(request, message)
            return None
        count = selected.count()
        return self.page(
            request,
            "delete_tasks.html",
            _("Delete tasks"),
            tasks=in_order(all_tasks(), ids[:_LISTED]),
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
