"""The process that calls isolated functions, one at a time."""

import os
import signal
import socket
import traceback
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, cast

import django
from django.conf import settings

from django_tickwheel.engine.run import Run
from django_tickwheel.executors import capture
from django_tickwheel.executors.connections import Upkeep
from django_tickwheel.executors.isolation.channel import Channel
from django_tickwheel.executors.isolation.child import NODE_SIGNALS, OUTCOME_FIELDS
from django_tickwheel.executors.isolation.relay import Relay, Ticker
from django_tickwheel.executors.outcomes import call_with_upkeep, thread_context
from django_tickwheel.functions import Function, registry
from django_tickwheel.functions.commands import PREFIX
from django_tickwheel.functions.discovery import add_command, add_listed


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    _leave_signals_to_the_node()
    try:
        _set_up(*channel.receive())
        _answer(channel)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        channel.send("broken", traceback.format_exc())
    os._exit(0)  # without waiting for threads that functions have left


def _answer(channel: Channel) -> None:
    pid, context, upkeep, ticker = os.getpid(), thread_context(), Upkeep(), Ticker()
    ticker.start()
    capture.install(channel)
    functions: dict[str, Function] = {}
    while True:
        request, path, *details = channel.receive()
        if request == "load":
            functions[path] = _load(path, *details)
            channel.send("loaded")
            continue
        args, kwargs, key, scheduled_for, run_id, attempt = details
        run = Run(None, key, scheduled_for, scheduled_for, "")
        run.id, run.attempt = run_id, attempt
        run.task = cast(Any, SimpleNamespace(call=functions[path].bind(args, kwargs)))
        run.capture = relay = Relay(channel, run)
        ticker.follow(relay)
        call_with_upkeep(run, context, upkeep)
        if os.getpid() != pid:  # a fork that the function made has returned here
            os._exit(int(bool(run.error)))
        ticker.follow(None)
        relay.close()
        channel.send("ended", *(getattr(run, field) for field in OUTCOME_FIELDS))


def _leave_signals_to_the_node() -> None:
    # A handler, unlike SIG_IGN, is not passed on to the programs that a function starts.
    for number in NODE_SIGNALS:
        signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, NODE_SIGNALS)


def _set_up(configured: dict[str, Any] | None, databases: dict[str, dict[str, Any]]) -> None:
    if configured is not None:
        settings.configure(**configured)
    for alias, address in databases.items():
        settings.DATABASES.setdefault(alias, {}).update(address)
    django.setup()


def _load(path: str, module: str) -> Function:
    """Both names come from the node's registry, which may hold more than start-up alone has found here."""
    if not registry.find(path):
        if module == "__main__":
            raise LookupError(f"{path} is defined in the main script. Move it to a module to isolate it.")
        import_module(module)
    if not registry.find(path):
        (add_command if path.startswith(PREFIX) else add_listed)(path)
    return registry.resolve(path)
