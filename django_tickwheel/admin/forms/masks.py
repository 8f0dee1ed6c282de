"""A form shows a mask in place of each secret inside a value. Saving puts the secrets back."""

from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.secrets import MASK


def unmasked(typed: Any, shown: Any = None, stored: Any = None) -> Any:
    """`shown` is `stored` with its masks. Raises `Refused` if it is unclear what a mask hides."""
    if shown is not None and typed == shown and type(typed) is type(shown):
        return stored
    if isinstance(typed, dict):
        shown, stored = (shown, stored) if isinstance(shown, dict) else ({}, {})
        return {name: unmasked(item, shown.get(name), stored.get(name)) for name, item in typed.items()}
    if isinstance(typed, list):
        return _unmasked_list(typed, *((shown, stored) if isinstance(shown, list) else ([], [])))
    if isinstance(typed, str) and MASK in typed:
        raise Refused(_("Type the secret itself in place of %s.") % MASK)
    return typed


def _unmasked_list(typed: list[Any], shown: list[Any], stored: list[Any]) -> list[Any]:
    """Items that look alike may hide different secrets, which only their place tells apart."""
    items = []
    for index, item in enumerate(typed):
        if MASK not in str(item):
            items.append(item)
            continue
        places = [place for place, each in enumerate(shown) if each == item]
        in_place = index in places and typed[:index] == shown[:index] and typed.count(item) == len(places)
        place = index if in_place else places[0] if len(places) == typed.count(item) == 1 else None
        items.append(unmasked(item) if place is None else stored[place])
    return items
