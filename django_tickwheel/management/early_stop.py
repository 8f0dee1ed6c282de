"""Lets SIGTERM stop a node while Django is still being set up.

Process 1 of a container never gets a signal for which it has no handler, and is not sent it again.
"""

import os
import signal
import sys
import threading

from django_tickwheel.executors import forks


def listen() -> None:
    """It holds until `runscheduler` sets its own handler. No run can have begun by then."""
    if (
        sys.argv[1:2] == ["runscheduler"]
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        # An exception could be swallowed by whichever module is being imported.
        forks.handle_signal(signal.SIGTERM, lambda *_: os._exit(0))
