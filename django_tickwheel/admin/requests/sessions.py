"""A button that is pressed after the session has expired."""

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.translation import gettext as _

# The login page would show and use up a message, so the address that follows it carries this instead.
RETURN_TO = "_not_done"


def on_this_site(target: str | None, otherwise: str) -> str:
    safe = target and target.startswith("/") and url_has_allowed_host_and_scheme(target, None)
    return str(target) if safe else otherwise


def log_in_and_return(page: str, login_url: str, by_way_of: str) -> HttpResponse:
    return redirect_to_login(f"{by_way_of}?{urlencode({RETURN_TO: page})}", login_url)


def say_not_done(request: HttpRequest, page: str) -> HttpResponse:
    messages.warning(request, _("Nothing was done, as your session had expired. Please try again."))
    return HttpResponseRedirect(page)
