"""The requests by which live.js keeps a page current."""

from collections.abc import Callable
from typing import Any

from django.contrib.messages.storage.base import BaseStorage
from django.http import HttpRequest, HttpResponse, HttpResponseNotFound, HttpResponseRedirect


class _NoMessages(BaseStorage):
    def _get(self, *args: Any, **kwargs: Any) -> tuple[list[Any], bool]:
        return [], True

    def _store(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


def is_refresh(request: HttpRequest) -> bool:
    return request.method == "GET" and "X-Tickwheel-Refresh" in request.headers


def refresh(request: HttpRequest, show: Callable[[], HttpResponse]) -> HttpResponse:
    """Nobody reads its messages, so it leaves none, and takes none that were meant for another tab."""
    request._messages = _NoMessages(request)  # type: ignore[attr-defined]
    response = show()
    # The admin leads away from what is gone. To live.js a redirect means that the user must log in.
    return HttpResponseNotFound() if isinstance(response, HttpResponseRedirect) else response
