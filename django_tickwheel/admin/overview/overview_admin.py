"""What ran, what will run and what is wrong, on one page."""

from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_tickwheel.admin.activity import charts
from django_tickwheel.admin.activity.timeline import REACHES, timeline_context
from django_tickwheel.admin.base import require
from django_tickwheel.admin.nodes import ORDER
from django_tickwheel.admin.overview.attention import attention_context
from django_tickwheel.admin.overview.limits import LimitControls
from django_tickwheel.admin.queries import (
    Status,
    all_alerts,
    all_nodes,
    all_runs,
    all_tasks,
    brief,
    latest_on_timeline,
    narrowed,
    of_visible_tasks,
    with_liveness,
)
from django_tickwheel.admin.queues import has_several_queues
from django_tickwheel.admin.tasks.task_list import schedule_in_words
from django_tickwheel.api import scheduler
from django_tickwheel.engine.holds import ALL_QUEUES, in_force
from django_tickwheel.engine.run import FAILURES
from django_tickwheel.models import PeriodicTask
from django_tickwheel.snapshots import MOST_COUNTED
from django_tickwheel.storage.database.connections import write_alias

_ROWS = 6
_NODES = 50
_LONGEST_SEARCH = 255
_LATENESS_SAMPLE = 300


class OverviewAdmin(LimitControls):
    """Registered for `Cluster`, whose one row holds the live limits. It follows the tasks' permissions."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("tickwheel.view_periodictask") or self.has_limit_permission(request)

    def get_urls(self) -> list[URLPattern]:
        """The `Cluster` row has no form, history or deletion page."""
        shown = {"tickwheel_cluster_changelist", *(url.name for url in self.own_urls())}
        return [url for url in super().get_urls() if url.name in shown]

    def own_urls(self) -> list[URLPattern]:
        return [*super().own_urls(), self.route("timeline/", "timeline", self.timeline_view)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        require(self.has_view_permission(request))
        can, storage = self.abilities(request), scheduler.storage
        tasks = self.admin_site.get_model_admin(PeriodicTask).get_queryset(request).using(write_alias())
        next_up = (
            tasks.defer("args", "kwargs", "meta").filter(due_at__isnull=False).order_by("due_at")[:_ROWS]
        )
        cluster, queues, declared = storage.nodes.read_cluster(), scheduler.queues(), storage.config.queues
        holds = in_force(cluster.holds)
        return self.page(
            request,
            "overview.html",
            _("Overview"),
            top_level=True,
            stats=scheduler.stats(),
            next_up=[(task, schedule_in_words(task)) for task in next_up],
            nodes=with_liveness(all_nodes()).filter(stopped_at=None).order_by(*ORDER)[:_NODES],
            queues=[(queue, declared.get(name), holds.get(name)) for name, queue in queues.items()],
            overall_hold=holds.get(ALL_QUEUES),
            leftover_holds={name: hold for name, hold in holds.items() if name and name not in declared},
            environment_name=storage.config.environment or cluster.environment,
            most_counted=MOST_COUNTED,
            several_queues=has_several_queues(),
            can_set_limit=self.has_limit_permission(request),
            **attention_context(tasks, can, queues.values()),
            **(self._history(request, tasks) if can["runs"] else {}),
            **(extra_context or {}),
        )

    def timeline_view(self, request: HttpRequest) -> HttpResponse:
        """The timeline has the tasks that the task list would find."""
        listing = self.admin_site.get_model_admin(PeriodicTask)
        require(listing.has_view_or_change_permission(request))
        reach = request.GET["reach"] if request.GET.get("reach") in REACHES else "day"
        query = request.GET.get("q", "").replace("\0", "").strip()[:_LONGEST_SEARCH]
        visible = listing.get_queryset(request).using(write_alias())
        tasks, has_duplicates = listing.get_search_results(request, visible, query)
        if has_duplicates:
            tasks = all_tasks().filter(pk__in=tasks.values("pk"))
        runs_url = self.run_list_url() if self.abilities(request)["runs"] else ""
        context = timeline_context(narrowed(tasks), REACHES[reach], request.GET.get("p"), runs_url)
        return self.page(
            request, "timeline.html", _("Timeline"), reach=reach, reaches=REACHES, query=query, **context
        )

    def _history(self, request: HttpRequest, tasks: QuerySet[Any]) -> dict[str, Any]:
        """The parts that only users who may see runs are shown."""
        period = request.GET["period"] if request.GET.get("period") in charts.PERIODS else "day"
        chart = charts.runs_over_time(charts.PERIODS[period], self.run_list_url())
        return {
            "runs_url": self.run_list_url(),
            "period": period,
            "periods": charts.PERIODS,
            "chart": chart,
            "lateness": _lateness(chart["since"]),
            "running": of_visible_tasks(brief(all_runs()), tasks)
            .filter(status=Status.RUNNING)
            .annotate(watched=Exists(all_nodes().live().filter(name=OuterRef("node"))))
            .order_by("started_at")[:_ROWS],
            "alerts": of_visible_tasks(all_alerts(), tasks)[:_ROWS],
        }


def _lateness(since: datetime) -> charts.Percentiles:
    statuses = [Q(status=status) for status in sorted({Status.SUCCEEDED, Status.DEFERRED, *FAILURES})]
    ids = latest_on_timeline(all_runs().filter(scheduled_for__gte=since), statuses, _LATENESS_SAMPLE)
    runs = all_runs().filter(pk__in=ids).only("scheduled_for", "ready_at", "started_at")
    return charts.Percentiles.of(run.lateness for run in runs)
