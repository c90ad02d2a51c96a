"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
from typing import Any

from huggingface_hub.utils.tqdm import tqdm


class Progress(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        self._in_log = not sys.stderr.isatty()
        seconds = 10 if self._in_log else 0.2
        options |= {"disable": False, "leave": False, "mininterval": seconds, "delay": seconds}
        super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self._in_log:
            return bool(super().display(msg, pos))
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False
