"""A node needs real threads. Among greenlets, one busy function or event loop would halt all the rest."""

import _thread
import os
import sys
from types import BuiltinFunctionType

from django.core.exceptions import ImproperlyConfigured
from django.utils.autoreload import get_child_arguments

# This program declines each of gevent's patches through gevent's own hook, and then runs the command.
_BOOT = """\
import os, runpy, sys
from gevent import events

def decline(event):
    if isinstance(event, events.GeventWillPatchEvent):
        raise events.DoNotPatch

events.subscribers.append(decline)
if sys.argv[1] == "-m":
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def restart_without_gevent() -> None:
    """gevent's patches cannot be undone, so a patched process is replaced by one that declines them."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_anything_patched() and _BOOT not in sys.orig_argv and os.name == "posix":
        python, *arguments = map(str, get_child_arguments())
        options = [each for each in arguments if each.startswith(("-W", "-X"))]
        sys.stdout.flush()
        os.execv(python, [python, *options, "-c", _BOOT, *arguments[len(options) :]])


def require_real_threads() -> None:
    if not isinstance(_thread.get_ident, BuiltinFunctionType):
        raise ImproperlyConfigured(
            "A Tickwheel node cannot run in a process whose threads gevent or eventlet has patched. "
            "Run `manage.py runscheduler` as a process of its own. With eventlet, skip the patching there."
        )
