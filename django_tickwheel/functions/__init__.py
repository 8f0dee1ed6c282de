"""The code that may be scheduled: its registry, its arguments and the schedules declared on it."""

from django_tickwheel.functions.catalogue import registry
from django_tickwheel.functions.decorators import Declaration, declarations, periodic, register
from django_tickwheel.functions.discovery import discover
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.parameters import Parameter

__all__ = [
    "Declaration",
    "Function",
    "Parameter",
    "declarations",
    "discover",
    "periodic",
    "register",
    "registry",
]
