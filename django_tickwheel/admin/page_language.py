"""A page is in one language. Where Tickwheel has no catalog, Django's half of the page follows ours."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from typing import Any

from django.http import HttpRequest
from django.template.response import SimpleTemplateResponse
from django.urls import URLResolver, get_resolver, get_urlconf, path, re_path, reverse, set_urlconf
from django.urls.resolvers import RegexPattern
from django.utils.translation import get_language, override
from django.utils.translation import gettext_lazy as _

from django_tickwheel.language import is_translated, own_language

# Django 6.1 shows these on our pages, and its German catalog lacks them. Naming them puts them into ours.
UNTRANSLATED_BY_DJANGO = (
    _("Run"),
    _("- Select an option -"),
    _("Search %(name)s"),
    _("Pagination %(name)s"),
    _("Pagination %(name)s entries"),
    _(
        "Are you sure you want to delete the %(object_name)s “%(escaped_object)s”? "
        "All of the following related items will be deleted:"
    ),
    _(
        "Deleting the %(object_name)s “%(escaped_object)s” would require deleting "
        "the following protected related objects:"
    ),
    _(
        "Deleting the %(object_name)s “%(escaped_object)s” would result in deleting related objects, "
        "but your account doesn't have permission to delete the following types of objects:"
    ),
)


def in_one_language(view: Callable[..., Any], site: str) -> Callable[..., Any]:
    """Otherwise Django would put our English names of models and fields into its own sentences."""

    @wraps(view)
    def respond(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if is_translated():
            return view(request, *args, **kwargs)
        language = own_language()
        urlconf = _urlconf_that_keeps_links(language, site)
        response = _switched(language, urlconf)(view)(request, *args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):  # It is rendered only after middleware has seen it.
            response.render = _switched(language, urlconf)(response.render)  # type: ignore[method-assign]
        response.headers["Content-Language"] = language
        return response

    return respond


@contextmanager
def _switched(language: str, urlconf: Any) -> Iterator[None]:
    before = get_urlconf()
    set_urlconf(urlconf)
    try:
        with override(language):
            yield
    finally:
        set_urlconf(before)


def _urlconf_that_keeps_links(language: str, site: str) -> Any:
    """Under `i18n_patterns`, links would lead to the pages of `language`, which the site may not have."""
    index = partial(reverse, "admin:index", current_app=site)
    if index() == override(language)(index)():
        return get_urlconf()
    return _urlconf_fixed_in(get_language(), get_resolver(get_urlconf()))


@lru_cache
def _urlconf_fixed_in(language: str, resolver: URLResolver) -> tuple[Any, ...]:
    """A copy of the site's routes, which read as they do in this language whichever one is active."""
    with override(language):
        return tuple(_fixed(resolver.url_patterns))


def _fixed(entries: Iterable[Any]) -> Iterator[Any]:
    for entry in entries:
        route: Any = re_path if isinstance(entry.pattern, RegexPattern) else path
        if isinstance(entry, URLResolver):
            included = list(_fixed(entry.url_patterns)), entry.app_name, entry.namespace
            yield route(str(entry.pattern), included, entry.default_kwargs)
        else:
            yield route(str(entry.pattern), entry.callback, entry.default_args, entry.name)
