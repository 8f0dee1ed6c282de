"""What every page does about an expired session, a refresh by live.js and a form that is sent twice."""

import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.contrib.messages.storage.base import BaseStorage
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseNotFound, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import Submission
from django_tickwheel.storage.database.connections import write_alias

# The login page would show and use up a message, so this parameter asks for one after the login.
RETURN_TO = "_not_done"


# Expired sessions


def on_this_site(target: str | None, otherwise: str) -> str:
    safe = target and target.startswith("/") and url_has_allowed_host_and_scheme(target, None)
    return str(target) if safe else otherwise


def log_in_and_return(page: str, login_url: str, by_way_of: str) -> HttpResponse:
    return redirect_to_login(f"{by_way_of}?{urlencode({RETURN_TO: page})}", login_url)


def say_not_done(request: HttpRequest, page: str) -> HttpResponse:
    messages.warning(request, _("Nothing was done, as your session had expired. Please try again."))
    return HttpResponseRedirect(page)


# Refreshes


class _NoMessages(BaseStorage):
    def _get(self, *args: Any, **kwargs: Any) -> tuple[list[Any], bool]:
        return [], True

    def _store(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


def is_refresh(request: HttpRequest) -> bool:
    return request.method == "GET" and "X-Tickwheel-Refresh" in request.headers


def refresh(request: HttpRequest, show: Callable[[], HttpResponse]) -> HttpResponse:
    """Nobody sees a refresh's messages, so it leaves none, and takes none meant for another tab."""
    request._messages = _NoMessages(request)  # type: ignore[attr-defined]
    response = show()
    # The admin leads away from what is gone. To live.js a redirect means that the user must log in.
    return HttpResponseNotFound() if isinstance(response, HttpResponseRedirect) else response


# Forms that are sent twice


def act_once(request: HttpRequest, act: Callable[[], HttpResponse]) -> HttpResponse:
    """Acts on a form once, however often it is sent. Only a redirect counts as done.

    Django masks the CSRF token anew for each page that it renders. So a token, with all else that was sent,
    tells one press of a button from the next, and no form needs a field of its own for that.
    """
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        with scheduler.storage.editing():
            return act()  # The request comes from a program, which has no page's token.
    sent = json.dumps([request.get_full_path(), sorted(request.POST.lists())])
    token, alias = sha256(sent.encode()).hexdigest(), write_alias()
    submissions = Submission.objects.using(alias)
    with scheduler.storage.editing():
        try:
            # The same form in another process waits here, until this transaction has ended.
            with transaction.atomic(alias):
                submission = submissions.create(token=token, created_at=to_datetime(current_time()))
        except IntegrityError:
            pass
        else:
            response = act()
            if isinstance(response, HttpResponseRedirect):
                submissions.filter(token=token).update(redirect=response.url)
            else:
                submission.delete()
            return response
    messages.info(request, _("That had been sent already, so it was not repeated."))
    return HttpResponseRedirect(submissions.get(token=token).redirect)
