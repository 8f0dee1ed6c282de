"""Matches arguments to parameters, and converts them to and from their stored form."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.limits import MAX_ARGUMENT_BYTES, Refused, TooLarge, compact_json, measure
from django_tickwheel.functions.parameters import Parameter
from django_tickwheel.functions.secrets import MASK, Masker, Secrets, is_secret
from django_tickwheel.text import storable

Arguments: TypeAlias = tuple[list[Any], dict[str, Any]]

_Kind = inspect.Parameter
_LONGEST_PER_UNIT = 32  # JSON takes fewer bytes than this for each unit that `measure` counts.


class Signature:
    """A function's parameters. Unlike `inspect.Signature.bind`, it says which argument is at fault."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        def of_kind(*kinds: object) -> list[Parameter]:
            return [each for each in parameters if each.kind in kinds]

        self._positional = of_kind(_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        self._named = {each.name: each for each in of_kind(_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY)}
        self._more_positional = next(iter(of_kind(_Kind.VAR_POSITIONAL)), None)
        self._more_named = next(iter(of_kind(_Kind.VAR_KEYWORD)), None)
        self._position = {each.name: index for index, each in enumerate(self._positional)}
        self.required = [each for each in parameters if each.required]
        self._required_by_position = sum(each.required for each in self._positional)

    def at(self, index: int) -> Parameter | None:
        return self._positional[index] if index < len(self._positional) else self._more_positional

    def named(self, name: str) -> Parameter | None:
        return self._named.get(name, self._more_named)

    def store(self, args: Any, kwargs: Any) -> Arguments:
        """The arguments as JSON data. Raises `InvalidTask`."""
        size = 0

        def store_one(parameter: Parameter, value: object) -> Any:
            nonlocal size
            if type(value) is str and value == MASK and is_secret(parameter):
                raise Refused(_("This is the mask that stands for a secret. Give the secret itself."))
            budget = MAX_ARGUMENT_BYTES - size
            own_size = measure(value, budget, 2)  # The list or dict of arguments is the first level.
            if not parameter.takes_as_is(value):
                value = _store(parameter, value)
                own_size = measure(value, budget, 2)
            size += own_size
            return value

        stored = self._convert(args, kwargs, store_one)
        if self._more_named:  # With **kwargs, the names may be any text.
            try:
                size += measure(list(stored[1]), MAX_ARGUMENT_BYTES)
            except Refused as fault:
                raise _refusal("kwargs", _("Names"), fault) from None
        if size * _LONGEST_PER_UNIT > MAX_ARGUMENT_BYTES:
            args_size, kwargs_size = (len(compact_json(each).encode()) for each in stored)
            if args_size + kwargs_size > MAX_ARGUMENT_BYTES:
                raise InvalidTask({"args" if args_size >= kwargs_size else "kwargs": _too_large()})
        return stored

    def load(self, args: Any, kwargs: Any) -> Arguments:
        """Stored arguments as the function takes them. Raises `InvalidTask`."""
        return self._convert(args, kwargs, Parameter.load)

    def _convert(self, args: Any, kwargs: Any, convert: Callable[[Parameter, object], Any]) -> Arguments:
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        self._check_shape(args, kwargs)
        positional, named = [], {}
        option, name = "args", ""
        try:
            for index, value in enumerate(args):
                parameter = self.at(index)
                assert parameter, "The shape has been checked."
                name = parameter.name
                positional.append(convert(parameter, value))
            option = "kwargs"
            for name, value in kwargs.items():
                named[name] = convert(self._parameter_named(name, len(args)), value)
        except Refused as fault:
            raise _refusal(option, name, fault) from None
        # Required parameters that can go by position come first, so `args` has filled that many.
        for parameter in self.required[min(len(args), self._required_by_position) :]:
            if parameter.name not in named or parameter.name not in self._named:
                option = "args" if parameter.name in self._position else "kwargs"
                raise _refusal(option, parameter.name, Refused(_("This argument is required.")))
        return positional, named

    def _check_shape(self, args: object, kwargs: object) -> None:
        if not isinstance(args, (list, tuple)):
            raise InvalidTask({"args": _('Give a list, such as [7, "daily"].')})
        if not isinstance(kwargs, dict):
            raise InvalidTask({"kwargs": _('Give a dict, such as {"team": 7}.')})
        if len(args) > len(self._positional) and not self._more_positional:
            message = _("Too many positional arguments: %(given)d given, and the function takes %(most)d.")
            raise InvalidTask({"args": message % {"given": len(args), "most": len(self._positional)}})

    def _parameter_named(self, name: object, positional_count: int) -> Parameter:
        if not isinstance(name, str):
            raise Refused(_("The name of an argument must be text."))
        if name in self._named:
            if self._position.get(name, positional_count) < positional_count:
                raise Refused(_("This argument is given in args as well."))
            return self._named[name]
        if self._more_named is None:
            names = ", ".join(self._named) or _("none")
            raise Refused(
                _("The function has no such parameter. It takes by name: %(names)s.") % {"names": names}
            )
        return self._more_named


def _store(parameter: Parameter, value: object) -> Any:
    try:
        return parameter.store(value)
    except Refused as fault:  # A project's validator may quote the value.
        masker = Masker()
        masker.argument(parameter, value)
        raise Refused(Secrets(masker.found).scrub(str(fault))) from None


def _refusal(option: str, name: object, fault: Refused) -> InvalidTask:
    message = _too_large() if isinstance(fault, TooLarge) else storable(str(fault), 1000)
    return InvalidTask({option: f"{storable(str(name), 100)}: {message}"})


def _too_large() -> str:
    return _("Arguments can take at most %(limit)d KiB. Store the data elsewhere and pass its id.") % {
        "limit": MAX_ARGUMENT_BYTES // 1024
    }
