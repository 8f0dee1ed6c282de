"""Reads the filters of a queryset of runs, so that the same can be asked of the summaries."""

from datetime import datetime
from typing import Any

from django.db.models import Lookup, Q, QuerySet
from django.db.models.expressions import Col
from django.db.models.sql.where import AND, WhereNode

from django_tickwheel.instants import Micros, in_utc, to_micros
from django_tickwheel.models.retention import NothingPruned
from django_tickwheel.models.run_summary import BY_TASK, COLUMNS

EARLIEST, LATEST = -(2**62), 2**62


class NeedsRows(Exception):
    """The queryset goes by something that the summaries do not have."""


def as_plain(runs: QuerySet[Any]) -> QuerySet[Any]:
    """The same runs, in a queryset that can be filtered and grouped."""
    query, ids = runs.query, runs.values_list("pk", flat=True)
    if not (_is_reshaped(query) or query.group_by):
        return runs
    # MySQL takes no limit in such a subquery.
    return QuerySet(runs.model, using=runs.db).filter(pk__in=list(ids) if query.is_sliced else ids)


class RunFilters:
    """Splits the filters into the period and the rest, or raises `NeedsRows`."""

    def __init__(self, runs: QuerySet[Any]) -> None:
        query = runs.query
        self.periods: list[NothingPruned] = []  # These are from `since` and `between`.
        self.start, self.end = EARLIEST, LATEST  # These are from plain filters on `scheduled_for`.
        self.condition = Q()  # It has the other filters, for the summaries.
        self.columns: set[str] = set()  # The condition goes by these.
        self.any_time = runs.all()  # It has the other filters, for the runs.
        self._query = query
        joins = [alias for alias in query.alias_map if query.alias_refcount[alias]][1:]
        self._task_joins = {alias for alias in joins if self._leads_to_task(alias)}
        has_other_tables = query.extra_tables or len(joins) > len(self._task_joins)
        if _is_reshaped(query) or has_other_tables or query.where.connector != AND or query.where.negated:
            raise NeedsRows
        others, children = [], iter(query.where.children)
        for child in children:
            if isinstance(period := getattr(child, "lhs", None), NothingPruned) and not period.ended_as:
                self.periods.append(period)
                next(children)  # The period's own filter on `scheduled_for` comes next.
            elif not self._take_bound(child):
                self.condition &= self._for_summaries(child)
                others.append(child)
        self.any_time.query.where = WhereNode(others)

    def _leads_to_task(self, alias: str) -> bool:
        join: Any = self._query.alias_map[alias]
        return join.join_field is self._query.get_meta().get_field("task") and not join.filtered_relation

    def _take_bound(self, node: Any) -> bool:
        """Narrows the period if the filter is on `scheduled_for`, and says whether it is."""
        if not _is_simple(node) or node.lhs.target.name != "scheduled_for":
            return False
        bounds = (
            {"gte": node.rhs, "lte": node.rhs}
            if node.lookup_name == "exact"
            else {node.lookup_name: node.rhs}
        )
        if node.lookup_name == "range":
            bounds = dict(zip(("gte", "lte"), node.rhs, strict=True))
        for name, moment in bounds.items():
            if not isinstance(moment, datetime):
                raise NeedsRows
            instant: Micros = to_micros(in_utc(moment)) + (name in ("gt", "lte"))
            if name in ("gt", "gte"):
                self.start = max(self.start, instant)
            else:
                self.end = min(self.end, instant)
        return True

    def _for_summaries(self, node: Any) -> Q:
        if isinstance(node, WhereNode):
            return Q(
                *map(self._for_summaries, node.children), _connector=node.connector, _negated=node.negated
            )
        if not _is_simple(node):
            raise NeedsRows
        field = node.lhs.target
        column, path = field.attname, field.name
        if node.lhs.alias in self._task_joins:
            column, path = "task_id", f"task__{path}"
        if column not in ("status", *COLUMNS[BY_TASK]):
            raise NeedsRows
        self.columns.add(column)
        return Q(**{f"{path}__{node.lookup_name}": node.rhs})


def _is_reshaped(query: Any) -> bool:
    return bool(query.is_sliced or query.combinator or query.distinct)


def _is_simple(node: Any) -> bool:
    """Whether the filter compares a column with values, or with a subquery that stands alone."""
    if not isinstance(node, Lookup) or not isinstance(node.lhs, Col):
        return False
    if getattr(node.rhs, "subquery", False):
        return not node.rhs.external_aliases and node.lhs.target.name == "task"
    values = node.rhs if isinstance(node.rhs, list | tuple) else [node.rhs]
    return not any(hasattr(value, "resolve_expression") for value in values)
