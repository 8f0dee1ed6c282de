"""Where functions note that they began. A thread moves the notes to a file in the working directory."""

import os
import threading
import time
from array import array

notes = array("d")  # due, began, due, began...


def note(due):
    notes.extend((due, time.time()))


def note_latest(first):
    """For peers, which do not tell a function its instant: take the latest of a one-second grid."""
    now = time.time()
    notes.extend((now - (now - first) % 1, now))


def flush_forever():
    while True:
        time.sleep(0.2)
        if count := len(notes):
            with open(f"starts-{os.getpid()}.bin", "ab") as file:
                notes[:count].tofile(file)
            del notes[:count]


def start_flushing():
    del notes[:]
    threading.Thread(target=flush_forever, daemon=True).start()


start_flushing()
os.register_at_fork(after_in_child=start_flushing)
