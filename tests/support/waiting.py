import signal
import time
from contextlib import suppress

import psutil


def eventually(condition, seconds=60, what=None):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            place = code and f"{code.co_filename}:{code.co_firstlineno}"
            raise AssertionError(f"Gave up after {seconds} s waiting for {what or place}")
        time.sleep(0.02)
    return value


def freeze(process):
    """After SIGSTOP, its other threads go on until the one that takes the signal gets to run."""

    def has_stopped():
        threads = psutil.Process(process.pid).threads()
        with suppress(psutil.NoSuchProcess):  # A thread has just ended.
            return all(psutil.Process(it.id).status() == psutil.STATUS_STOPPED for it in threads)

    process.send_signal(signal.SIGSTOP)
    eventually(has_stopped)
