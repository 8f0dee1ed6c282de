"""Between a task's `args` and `kwargs` and one value for each parameter of its function."""

from collections.abc import Mapping, Sequence
from inspect import Parameter as Kind
from typing import Any

from django_tickwheel.admin.forms.argument_fields import LEFT_OUT
from django_tickwheel.functions import Parameter

_POSITIONAL = (Kind.POSITIONAL_ONLY, Kind.POSITIONAL_OR_KEYWORD)


def by_parameter(parameters: Sequence[Parameter], args: Any, kwargs: Any) -> dict[str, Any]:
    """What no parameter takes any more is dropped."""
    args = list(args) if isinstance(args, list) else []
    kwargs = dict(kwargs) if isinstance(kwargs, dict) else {}
    values = {}
    for parameter in parameters:
        name, kind = parameter.name, parameter.kind
        if kind in _POSITIONAL and args:
            values[name] = args.pop(0)
        elif parameter.variadic:
            values[name] = args if kind is Kind.VAR_POSITIONAL else kwargs
        elif kind is not Kind.POSITIONAL_ONLY and name in kwargs:
            values[name] = kwargs.pop(name)
    return values


def as_call(parameters: Sequence[Parameter], values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """By name wherever Python allows it, which survives a change in the parameters' order."""
    given = [each for each in parameters if values.get(each.name, LEFT_OUT) is not LEFT_OUT]
    by_position = [
        parameters.index(each) + 1
        for each in given
        if each.kind is Kind.POSITIONAL_ONLY or (each.kind is Kind.VAR_POSITIONAL and values[each.name])
    ]
    count = max(by_position, default=0)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        value = values[parameter.name] if parameter in given else parameter.default
        if index < count:
            args += value if parameter.variadic else [value]
        elif parameter in given and parameter.kind is not Kind.VAR_POSITIONAL:
            kwargs |= value if parameter.variadic else {parameter.name: value}
    return args, kwargs
