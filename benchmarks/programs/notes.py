"""Where functions note that they began. A thread moves the notes to a file in the project's folder."""

import atexit
import os
import threading
import time
from array import array
from pathlib import Path

FOLDER = Path.cwd()
notes = array("d")  # due, began, due, began...


def note(due):
    notes.extend((due, time.time()))
    if not has_flusher.locked():
        start_flusher()


def note_latest(first):
    """For peers, which do not tell a function its instant: take the latest of a one-second grid."""
    now = time.time()
    notes.extend((now - (now - first) % 1, now))
    if not has_flusher.locked():
        start_flusher()


def note_at_once(name, due):
    """For rare starts beside functions that hog the interpreter, where the thread might not get a turn."""
    append(name, array("d", (due, time.time())))


def append(name, numbers):
    with open(FOLDER / f"{name}-{os.getpid()}.bin", "ab", buffering=0) as file:
        file.write(numbers)


def flush():
    with flushing:
        if count := len(notes):
            append("starts", notes[:count])
            del notes[:count]


def flush_forever():
    while True:
        time.sleep(0.2)
        flush()


def start_flusher():
    """Only a process that runs functions gets the thread: one that forks workers must have none."""
    if has_flusher.acquire(blocking=False):
        atexit.register(flush)
        threading.Thread(target=flush_forever, daemon=True).start()


def start_afresh():
    global has_flusher, flushing
    del notes[:]
    has_flusher, flushing = threading.Lock(), threading.Lock()


start_afresh()
os.register_at_fork(after_in_child=start_afresh)
