"""Stands in for `sys.stdout` and `sys.stderr`, so that each run has its own view of them.

What a run writes is added to its output and passed on, with its secrets masked. If it replaces a stream,
as `contextlib.redirect_stdout` does, that holds for this run alone and ends with it.
"""

import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from django_tickwheel.executors.context import active_call
from django_tickwheel.functions.secrets import Secrets

_NAMES = ("stdout", "stderr")
_real = vars(sys)

# This is set while passing on what has been recorded already.
passing_on = ContextVar("tickwheel_passing_on", default=False)


class Tee:
    """Records for the active run what goes to a stream, or to its binary buffer."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    @property
    def buffer(self) -> "Tee":
        return Tee(self.wrapped.buffer)

    def write(self, data: Any) -> Any:
        call = active_call.get()
        if call is None:
            return self.wrapped.write(data)
        shown = _scrubbed(data, secrets) if (secrets := call.secrets()) else data
        if passing_on.get():
            self.wrapped.write(shown)
            return len(data)
        token = passing_on.set(True)  # What it wraps may wrap another of ours.
        try:
            self._pass_on(shown)
        finally:
            passing_on.reset(token)
        if data:
            call.write(data if isinstance(data, str) else str(data, errors="replace"))
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def close(self) -> None:
        if active_call.get() is None:  # Later runs need it too.
            self.wrapped.close()

    def _pass_on(self, data: Any) -> None:
        # The run has its copy, so it does not fail for a console that is gone or lacks a character.
        with suppress(OSError):
            try:
                self.wrapped.write(data)
            except UnicodeEncodeError:
                self.wrapped.write(data.encode("ascii", "backslashreplace").decode())


def _scrubbed(data: Any, secrets: Secrets) -> Any:
    if isinstance(data, str):
        return secrets.scrub(data)
    return secrets.scrub(str(data, errors="surrogateescape")).encode(errors="surrogateescape")


class _Switch:
    """What `print` finds: it reads the module's dict, and so does not see `_RunAttribute`."""

    def __init__(self, name: str, tee: Tee) -> None:
        self._name = name
        self._redirect = _redirects[name]
        self.tee = tee

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def write(self, data: Any) -> Any:
        return self._target.write(data) if self._target is not None else len(data)

    @property
    def _target(self) -> Any:
        return self.tee if passing_on.get() else self._redirect.get(self.tee)


_redirects: dict[str, ContextVar[Any]] = {name: ContextVar(f"tickwheel_{name}") for name in _NAMES}
# print() holds no reference to sys.stdout, so freeing one that another thread is using crashes CPython.
_recent: deque[_Switch] = deque(maxlen=16)


class _RunAttribute:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: object, owner: type) -> Any:
        stream = _real[self._name]
        return _redirects[self._name].get(stream.tee if type(stream) is _Switch else stream)

    def __set__(self, module: object, stream: Any) -> None:
        if active_call.get() is None:
            _real[self._name] = _switch_for(self._name, stream.wrapped) if type(stream) is Tee else stream
        else:
            _redirects[self._name].set(stream.tee if type(stream) is _Switch else stream)


class _Sys(ModuleType):
    stdout = _RunAttribute()
    stderr = _RunAttribute()


def install() -> None:
    """Replace the standard streams. Calling it again does no harm."""
    sys.__class__ = _Sys
    for name in _NAMES:
        if _real[name] is not None and type(_real[name]) is not _Switch:
            _real[name] = _switch_for(name, _real[name])


def is_installed() -> bool:
    return type(_real["stdout"]) is _Switch


def remove() -> None:
    sys.__class__ = ModuleType
    for name in _NAMES:
        if type(switch := _real[name]) is _Switch:
            _real[name] = switch.tee.wrapped


def _switch_for(name: str, stream: object) -> _Switch:
    switch = next((each for each in _recent if each.tee.wrapped is stream and each._name == name), None)
    if switch is None:
        _recent.append(switch := _Switch(name, Tee(stream)))
    return switch
