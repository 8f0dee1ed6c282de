"""Lists that only grow are paged by "older than this row", which costs the same on every page."""

from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest

CURSOR = "before"


class FetchedList(ChangeList):
    def show(self, rows: list[Any], paginator: "Paginator[Any]") -> None:
        """Sets all that Django's `get_results` would, from rows that have been fetched already."""
        self.result_list, self.paginator, self.result_count = rows, paginator, paginator.count
        self.multi_page = paginator.num_pages > 1
        self.show_admin_actions = bool(rows)
        self.can_show_all = self.show_all = self.show_full_result_count = False
        self.full_result_count = None


class NewestFirstList(FetchedList):
    def get_filters_params(self, params: Any = None) -> Any:
        # Links to other filters are built from these, and should start at the newest row.
        self.params.pop(CURSOR, None)
        self.filter_params.pop(CURSOR, None)
        return super().get_filters_params(params)

    def get_results(self, request: HttpRequest) -> None:
        try:
            before = int(request.GET[CURSOR]) if CURSOR in request.GET else None
        except ValueError as error:
            raise IncorrectLookupParameters from error
        rows = self.newest(self.list_per_page + 1, before)
        shown = rows[: self.list_per_page]
        self.show(shown, Paginator(shown, self.list_per_page))
        self.by_cursor = True
        self.newest_url = self.get_query_string() if before is not None else ""
        self.older_url = self.get_query_string({CURSOR: shown[-1].pk}) if len(rows) > len(shown) else ""

    def newest(self, count: int, before: int | None) -> list[Any]:
        rows = self.queryset if before is None else self.queryset.filter(pk__lt=before)
        return list(rows.order_by("-pk")[:count])
