"""Acting on a form once, however often it is sent.

Django masks the CSRF token anew for each page that it renders. So a token, with all else that was sent,
tells one press of a button from the next, and no form needs a field of its own for that.
"""

import json
from collections.abc import Callable
from hashlib import sha256

from django.contrib import messages
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import Submission
from django_tickwheel.storage.database.connections import write_alias


def act_once(request: HttpRequest, act: Callable[[], HttpResponse]) -> HttpResponse:
    """A redirect counts as done. A form that is refused, or is shown again, may be sent again."""
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        with scheduler.storage.editing():
            return act()  # It comes from a program, which has no page's token.
    sent = json.dumps([request.get_full_path(), sorted(request.POST.lists())])
    token, alias = sha256(sent.encode()).hexdigest(), write_alias()
    submissions = Submission.objects.using(alias)
    with scheduler.storage.editing():
        try:
            # A twin in another process waits here, until this transaction has ended.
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
