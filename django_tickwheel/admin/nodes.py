"""The scheduler processes."""

from typing import Any

from django.contrib import admin
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.base import RecordAdmin
from django_tickwheel.admin.queries import with_liveness
from django_tickwheel.models import Node
from django_tickwheel.templatetags.tickwheel_admin import node_badge, node_load, relative

ORDER = (F("stopped_at").desc(nulls_first=True), "name")


class NodeAdmin(RecordAdmin):
    list_display = [
        "name",
        "health",
        "heartbeat",
        "last_dispatch",
        "load",
        "serves",
        "started",
        "host",
        "pid",
    ]
    list_display_links = None
    search_fields = ["name", "host"]
    search_help_text = _("A node's name or host.")
    ordering = ORDER
    exclude = ["functions", "triggers", "declarations"]
    readonly_fields = ["serves"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        nodes: QuerySet[Any] = with_liveness(super().get_queryset(request))
        return nodes.defer(*self.exclude)

    @admin.display(description=_("state"))
    def health(self, node: Node) -> str:
        return node_badge(node)

    @admin.display(description=_("heartbeat"), ordering="heartbeat_at")
    def heartbeat(self, node: Node) -> str:
        return relative(node.heartbeat_at)

    @admin.display(description=_("last dispatch"), ordering="dispatched_at")
    def last_dispatch(self, node: Node) -> str:
        return relative(node.dispatched_at)

    @admin.display(description=_("load"), ordering="running")
    def load(self, node: Node) -> str:
        return node_load(node)

    @admin.display(description=_("queues"))
    def serves(self, node: Node) -> str:
        return ", ".join(node.queues)

    @admin.display(description=_("started"), ordering="started_at")
    def started(self, node: Node) -> str:
        return relative(node.started_at)
