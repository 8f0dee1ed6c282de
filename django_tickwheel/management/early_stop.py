"""Lets SIGTERM stop a node while Django is still being set up.

Process 1 of a container never gets a signal for which it has no handler, and is not sent it again.
"""

import os
import signal
import sys
import threading

from django_tickwheel.executors import forks


def listen() -> None:
    """The handler stays until `runscheduler` sets its own. No run can have begun by then."""
    if (
        sys.argv[1:2] == ["runscheduler"]
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        # It exits at once, as whichever module is being imported could swallow an exception.
        forks.handle_signal(signal.SIGTERM, lambda *_: os._exit(0))
