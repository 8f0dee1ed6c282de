"""Health and metrics over HTTP."""

import logging
from collections.abc import Callable
from dataclasses import asdict

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connections, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_tickwheel.api import scheduler
from django_tickwheel.conf import get_config
from django_tickwheel.monitoring.health import Health, check_health

logger = logging.getLogger("django_tickwheel")

View = Callable[[HttpRequest], HttpResponse]

_NO_DATABASE = "The database cannot be read."


def _probe(view: View) -> View:
    """Make a view fit for a monitor to call: with no login, no cache and no transaction."""
    view = login_not_required(never_cache(require_safe(view)))
    # ATOMIC_REQUESTS would fail before the view when the database is down, and take SQLite's write lock.
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return view


@_probe
def health(request: HttpRequest) -> HttpResponse:
    try:
        found = check_health()
    except Error as error:
        logger.warning("%s %s", _NO_DATABASE, error)
        found = Health([_NO_DATABASE])
    details = asdict(found) if _has_token(request) else {}
    response = JsonResponse({"status": found.status, **details})
    return _unavailable(response) if found.problems else response


@_probe
def metrics(request: HttpRequest) -> HttpResponse:
    if not get_config().monitoring_token:
        return _text('Metrics are closed until TICKWHEEL["MONITORING_TOKEN"] is set.', 403)
    if not _has_token(request):
        response = _text("Send the header Authorization: Bearer <token>.", 401)
        response["WWW-Authenticate"] = "Bearer"
        return response
    if scheduler.mode == "memory":
        return _text("Metrics need database storage.", 501)
    try:
        from prometheus_client.exposition import choose_encoder

        from django_tickwheel.monitoring.metrics import metrics as collector
    except ImportError:
        return _text("Metrics need prometheus-client: install django-tickwheel[prometheus].", 501)
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    try:
        return HttpResponse(encode(collector), content_type=content_type)
    except Error as error:
        logger.warning("%s %s", _NO_DATABASE, error)
        return _unavailable(_text(_NO_DATABASE, 503))


def _has_token(request: HttpRequest) -> bool:
    token = get_config().monitoring_token
    scheme, _, given = request.headers.get("Authorization", "").strip().partition(" ")
    return bool(token) and scheme.lower() == "bearer" and constant_time_compare(given.strip(), token)


def _unavailable(response: HttpResponse) -> HttpResponse:
    response.status_code = 503
    # Django would otherwise log an error, and so mail ADMINS, for every probe of an outage.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def _text(message: str, status: int) -> HttpResponse:
    return HttpResponse(f"{message}\n", content_type="text/plain; charset=utf-8", status=status)
