"""How many more jobs this process should claim. Shared by Celery's threads and the event loop."""

import threading
import time
from collections import deque
from collections.abc import Callable

MAX_SLICE = 32
MOST_AHEAD = 96
URGENT_EXTRA = 8
PATIENCE_SECONDS = 0.5


class Capacity:
    """Its slots, plus the jobs that it will get to within a tenth of a second."""

    def __init__(self, slots: int, backing_off: Callable[[], int]) -> None:
        self._slots = slots
        self._backing_off = backing_off
        self._held = 0
        self._stoppages = 0
        self._finishes: deque[float] = deque(maxlen=MOST_AHEAD * 10)
        self._changed = threading.Condition()

    def reserve(self, *, urgent: bool) -> int:
        """Wait a moment for room, and hold it. Zero means that another worker should try."""
        with self._changed:
            extra = URGENT_EXTRA if urgent else 0
            self._changed.wait_for(lambda: self._is_worth_a_claim(extra), PATIENCE_SECONDS)
            room = min(self._room(extra), MAX_SLICE)
            self._held += room
            return room

    def release(self, jobs: int = 1, *, finished: bool = False) -> None:
        with self._changed:
            self._held -= jobs
            if finished:
                self._finishes.append(time.monotonic())
            if self._is_worth_a_claim(0):
                self._changed.notify()

    def stop(self) -> None:
        """Claim nothing until `go_on` has been called as often."""
        with self._changed:
            self._stoppages += 1

    def go_on(self) -> None:
        with self._changed:
            self._stoppages -= 1
            self._changed.notify_all()

    def _ahead(self) -> int:
        a_second_ago = time.monotonic() - 1
        while self._finishes and self._finishes[0] < a_second_ago:
            self._finishes.popleft()
        return len(self._finishes) // 10

    def _room(self, extra: int) -> int:
        # Jobs that are backing off free their slots only up to a point, so that an outage
        # draws in few of them.
        idle = min(self._backing_off(), self._slots)
        room = self._slots + self._ahead() + idle + extra - self._held
        return 0 if self._stoppages else max(room, 0)

    def _is_worth_a_claim(self, extra: int) -> bool:
        return self._room(extra) >= (1 if extra else min(max(self._ahead() // 2, 1), MAX_SLICE))
