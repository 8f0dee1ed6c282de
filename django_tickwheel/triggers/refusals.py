"""Readers raise `ValueError` with a message for people, and `blame` names the option at fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask


@contextmanager
def blame(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidTask({option: str(error)}) from error


def short_text(value: object, limit: int) -> str:
    """`value` without its outer white space, if it is text of at most `limit` characters."""
    if not isinstance(value, str):
        raise ValueError(_("Expected text, not %(type)s.") % {"type": type(value).__name__})
    if len(value) > limit:
        raise too_long(limit)
    return value.strip()


def too_long(limit: int) -> ValueError:
    return ValueError(_("Too long: the limit is %(limit)s characters.") % {"limit": f"{limit:,}"})
