"""Starts the `jobmill` command. It imports little, so as to be ready for Ctrl-C from the start."""

import gc
import signal
import sys
from contextlib import suppress
from typing import Any

from jobmill.schemas import descriptions

INTERRUPTED = 130


def main() -> None:
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    # A shell starts a background job with Ctrl-C ignored, and it should stay so.
    if is_heeded := signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = _interrupt_again
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    descriptions.are_read = bool({"--help", "-h", "serve"}.intersection(sys.argv))
    try:
        from jobmill import cli

        cli.main()
    except (KeyboardInterrupt, Exception):
        # An import that is interrupted may raise something else, such as a RuntimeError.
        if not was_interrupted:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # A last collection would take an eighth of a short command's time.
        if is_heeded:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _interrupt_again(unraisable: Any) -> None:
    """Python would print a Ctrl-C that lands in a finalizer, and go on."""
    import threading

    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    main_thread = threading.main_thread().ident
    while True:
        # On a busy machine it may come before the timer's start has returned.
        with suppress(KeyboardInterrupt):
            threading.Timer(0.01, signal.pthread_kill, [main_thread, signal.SIGINT]).start()
            return


if __name__ == "__main__":
    main()
