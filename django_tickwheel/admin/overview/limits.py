"""The overview's controls over all nodes: limits and holds."""

from typing import Any, TypeVar

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_tickwheel import values
from django_tickwheel.admin.base import RecordAdmin, require
from django_tickwheel.api import scheduler
from django_tickwheel.engine.queues import declared_queue, read_queue, rules_in_force
from django_tickwheel.errors import InvalidTask

_T = TypeVar("_T")


class LimitControls(RecordAdmin):
    def has_limit_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("tickwheel.change_periodictask")

    def own_urls(self) -> list[URLPattern]:
        return [
            self.route("limit/", "limit", self.limit_view, "POST"),
            self.route("queue-limit/", "queue_limit", self.queue_limit_view, "POST"),
            self.route("hold/", "hold", self.hold_view, "POST"),
            self.route("release/", "release", self.release_view, "POST"),
        ]

    def limit_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_limit_permission(request))
        typed, storage = _typed_limit(request, "max_concurrency"), scheduler.storage
        with storage.editing():
            stored = storage.nodes.read_cluster(lock=True)
            runs = _merged(request, "max_concurrency", typed, stored.runs)
            policy = _merged(request, "policy", request.POST.get("policy", stored.policy), stored.policy)
            scheduler.set_max_concurrency(runs, policy)
        return self._report(request, _("The global limit is set."))

    def queue_limit_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_limit_permission(request))
        name, storage = declared_queue(request.POST.get("queue", "")), scheduler.storage
        typed = _typed_limit(request, "limit")
        with storage.editing():
            stored = rules_in_force(storage.config, storage.nodes.read_cluster(lock=True).queues)[name]
            runs = _merged(request, "limit", typed, stored.limit)
            scheduler.set_queue_limit(name, runs)
        if runs:
            message = _("The queue “%(queue)s” now runs at most %(limit)d at once.")
        else:
            message = _("The queue “%(queue)s” now has no limit.")
        return self._report(request, message % {"queue": name, "limit": runs})

    def hold_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_operate_permission(request))
        queue = request.POST.get("queue")
        scheduler.hold(request.POST.get("note", ""), queue)
        if queue is None:
            message = _("Nothing new starts until the hold is released. What is running goes on.")
        else:
            message = _("Nothing new starts in the queue “%s” until the hold is released.") % read_queue(
                queue
            )
        return self._report(request, message)

    def release_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_operate_permission(request))
        queue, storage = request.POST.get("queue"), scheduler.storage
        with storage.editing():
            hold = storage.nodes.read_cluster(lock=True).holds.get(queue or "")
            if hold and hold.until is None and not _is_as_shown(request, "since", hold.since):
                refusal = _("Nothing was released: this is a newer hold than the one that your page showed.")
                raise InvalidTask({"queue": refusal})
            scheduler.release(queue)
        if queue is None:
            return self._report(request, _("The hold on everything is released."))
        return self._report(request, _("The hold on the queue “%s” is released.") % queue)

    def _report(self, request: HttpRequest, message: str) -> HttpResponse:
        self.succeed(request, message)
        return self.go_back(request)


def _typed_limit(request: HttpRequest, name: str) -> int | None:
    typed = request.POST.get(name, "").strip() or None
    try:
        return values.positive_limit(
            typed, _("Give at least 1, or leave the field empty for no limit. To start nothing, press Hold.")
        )
    except ValueError as error:
        raise InvalidTask({name: str(error)}) from None


def _is_as_shown(request: HttpRequest, name: str, value: Any) -> bool:
    """A form sends back what it showed. A request from a program does not, and so always passes."""
    shown = request.POST.get(f"shown_{name}")
    return shown is None or shown == str(value or "")


def _merged(request: HttpRequest, name: str, typed: _T, stored: _T) -> _T:
    """A field that was left alone keeps what someone else has stored meanwhile."""
    if typed == stored or _is_as_shown(request, name, stored):
        return typed
    if _is_as_shown(request, name, typed):
        return stored
    refusal = _("Nothing was saved, as someone else has just changed this limit. Check it, and set it again.")
    raise InvalidTask({name: refusal})
