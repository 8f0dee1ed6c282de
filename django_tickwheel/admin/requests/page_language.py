"""A page is in one language. Where Tickwheel has no catalog, Django's half of the page follows ours."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.http import HttpRequest
from django.template.response import SimpleTemplateResponse
from django.urls import reverse
from django.utils.translation import override

from django_tickwheel.language import is_translated, own_language


def in_one_language(view: Callable[..., Any], site: str) -> Callable[..., Any]:
    """Otherwise Django would put our English names of models and fields into its own sentences."""

    @wraps(view)
    def respond(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if is_translated() or not _keeps_its_links(language := own_language(), site):
            return view(request, *args, **kwargs)
        with override(language):
            response = view(request, *args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):  # It is rendered only after middleware has seen it.
            response.render = override(language)(response.render)  # type: ignore[method-assign]
        response.headers["Content-Language"] = language
        return response

    return respond


def _keeps_its_links(language: str, site: str) -> bool:
    """Under `i18n_patterns` they would lead to another language's pages, which the site may not have."""
    index = partial(reverse, "admin:index", current_app=site)
    return index() == override(language)(index)()
