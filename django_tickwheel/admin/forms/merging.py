"""Merges two people's edits of one row. Where both changed a field, the second to save is warned."""

import json
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from django_tickwheel.admin.base import RefusableForm
from django_tickwheel.admin.theme import ModelAdmin
from django_tickwheel.storage.database.connections import write_alias


class MergingForm(RefusableForm):
    """What the fields held when the page was opened travels in the hidden input `shown`."""

    entry_lists: Collection[str] = ()  # These hold one entry on each line, in no order that matters.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.data: Any = self.data.copy()
        self.clashes: dict[str, str] = {}

    @cached_property
    def shown(self) -> dict[str, Any]:
        return {name: comparable(self[name].initial) for name in self.fields}

    def shown_as_json(self) -> str:
        return json.dumps(self.shown)

    def posted_shown(self) -> dict[str, Any]:
        with suppress(KeyError, ValueError, TypeError, AttributeError, RecursionError):
            return {name: comparable(value) for name, value in json.loads(self.data["shown"]).items()}
        return {}

    def entangled(self, mine: set[str], theirs: set[str]) -> set[str]:
        """The fields that someone else has changed, and that give a field changed here another meaning."""
        return set()

    def merge(self) -> None:
        """Bring into the posted data what others have saved since the page was opened."""
        if not self.instance.pk or not (base := self.posted_shown()):
            return
        fresh = type(self)(instance=self.instance)
        now, names = fresh.shown, dict.fromkeys([*fresh.shown, *base])
        self.shown = now  # A refused page is compared with the stored row, whose fields may be others.
        posted = {
            name: comparable(fresh[name].field.widget.value_from_datadict(self.data, {}, name))
            if name in now
            else comparable(self.data.get(name))
            for name in names
        }
        mine = {name for name in names if posted[name] != base.get(name, "")}
        theirs = {name for name in names if now.get(name, "") != base.get(name, "")}
        agreed = {name for name in mine & theirs if posted[name] == now.get(name, "")}
        mine, theirs = mine - agreed, theirs - agreed
        clashing = self.entangled(mine, theirs)
        for name in theirs & set(now):
            is_list = isinstance(fresh[name].field, forms.MultipleChoiceField)
            if name not in mine:
                self._put(name, now[name])
            elif is_list or name in self.entry_lists:
                was, my, their = (_entries(each.get(name, "")) for each in (base, posted, now))
                removed, known = set(was) - set(their), {*was, *my}
                merged = [each for each in my if each not in removed]
                merged += [each for each in their if each not in known]
                self._put(name, merged if is_list else "\n".join(merged))
            else:
                clashing.add(name)
        self.clashes = {name: _warning(fresh[name], kept=name in mine) for name in clashing & set(now)}

    def _put(self, name: str, value: Any) -> None:
        self.data.setlist(name, value if isinstance(value, list) else [value] if value else [])

    def full_clean(self) -> None:
        super().full_clean()
        for name, warning in self.clashes.items():
            self.add_error(self.field_for(name), warning)


class MergingAdmin(ModelAdmin):
    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        if change and request.method == "POST":
            # The row stays locked until it is saved, so that no third change slips in after the merge.
            obj.refresh_from_db(from_queryset=type(obj).objects.using(write_alias()).select_for_update())
        return super().get_form(request, obj, change, **kwargs)


def comparable(value: Any) -> Any:
    if isinstance(value, list):
        return sorted(map(str, value)) or ""
    return "" if value is None or value is False else str(value).replace("\r\n", "\n")


def _entries(value: str | list[str]) -> list[str]:
    lines = value.split("\n") if isinstance(value, str) else value
    return [line for line in lines if line.strip()]


def _warning(theirs: forms.BoundField, *, kept: bool) -> str:
    if kept:
        message = _(
            "While this page was open, someone else changed “%(field)s” to “%(value)s”. "
            "Save again to replace that with yours."
        )
    else:
        message = _(
            "While this page was open, someone else changed “%(field)s” to “%(value)s”. "
            "Check that your changes still fit, then save again."
        )
    choices = getattr(theirs.field, "choices", ())
    labels = {value: label for value, label in choices if not isinstance(label, list)}
    values = theirs.initial if isinstance(theirs.initial, list) else [comparable(theirs.initial)]
    text = ", ".join(str(labels.get(value, value)) for value in values)
    if isinstance(theirs.field, forms.BooleanField):
        text = _("Yes") if theirs.initial else _("No")
    return message % {"field": theirs.label, "value": Truncator(text).chars(200)}
