import sys

import pytest

from tests.support.mill import finish

# Runs the command, and presses Ctrl-C in one of three places while it is importing a module.
EARLY = """
import runpy, signal, sys, threading, time

module, place = sys.argv[1:]

def press(*_):
    signal.raise_signal(signal.SIGINT)

def start_late(thread, start=threading.Thread.start):
    threading.Thread.start = start
    start(thread)
    time.sleep(60)

if place == "finalizer on a busy machine":
    threading.Thread.start = start_late

class Finder:
    def find_spec(self, name, *_):
        if name == module and place == "plain":
            press()
        elif name == module and place == "class":
            type("Model", (), {"field": type("Field", (), {"__set_name__": press})()})
        elif name == module:
            type("Lock", (), {"__del__": press})()
            time.sleep(60)

sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["status"]
runpy.run_module("jobmill", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "place"),
    [
        ("click", "plain"),
        ("redis", "class"),
        ("redis", "finalizer"),
        ("click", "finalizer on a busy machine"),
    ],
)
def test_an_early_ctrl_c_prints_no_traceback(embedded, module, place):
    command = embedded.start(module, place, command=[sys.executable, "-c", EARLY])
    assert finish(command, expect=130).stderr == "Interrupted.\n"
