"""How many more jobs this process should claim, and when a suspect has it to itself."""

import asyncio
import math
import threading
import time
from collections import Counter, deque

from jobmill.llm.waits import Aside

USUAL_SLICE = 32
SLICES = (128, 64)
"""For a worker that gets through so many in a moment, since each slice costs a Celery message."""
MOST_AHEAD = 256
URGENT_EXTRA = 8
PATIENCE_SECONDS = 0.5
# A provider that answers probes but fails every job draws in no more than this.
MOST_BACKING_OFF = 1000
# What a job takes while its call is in flight: a base, and copies of its input.
JOB_BYTES = 40_000
INPUT_COPIES = 8

_CALLING = Aside("calling", has_thread=False)
_BACKING_OFF = Aside("backing_off", has_thread=False)
_THREAD_BACKING_OFF = Aside("backing_off", has_thread=True)


class Capacity:
    """Its slots, plus the jobs that it will get to within a tenth of a second.

    A job that has stepped aside, to back off or to await a reply, takes no slot. One that
    has a thread keeps its slot while it awaits a reply.

    Celery's threads reserve and release, under a lock. What only the event loop changes needs none.
    """

    def __init__(self, slots: int, most_jobs: int, most_bytes: int) -> None:
        self.slots = slots
        self._reserved = self._finished = 0
        self._held_by_right = 0
        """The jobs held that had room when they were claimed. The rest got in as urgent."""
        self._changes_until_offer = 0
        self._most_jobs = max(most_jobs, slots)
        self._free_bytes = most_bytes
        self._job_bytes = JOB_BYTES
        self._aside: Counter[Aside] = Counter()
        self._stoppages = 0
        self._last_spared = -math.inf
        self._finishes: deque[float] = deque(maxlen=MOST_AHEAD * 10)
        self._changed = threading.Condition()

    @property
    def held(self) -> int:
        return self._reserved - self._finished

    def reserve(self, *, urgent: bool, spare: int = 0) -> int:
        """Wait a moment for room, and hold it. Zero means that another worker should try.

        `spare` is how many of the jobs held are in a queue that these won't join.
        """
        with self._changed:
            now = time.monotonic()
            # Waiting here would hold up the slices that can use the spare room.
            is_in_the_way = not spare and now - self._last_spared < PATIENCE_SECONDS
            patience = 0 if is_in_the_way else PATIENCE_SECONDS
            self._changed.wait_for(lambda: self._is_worth_a_claim(urgent, spare), patience)
            room = min(self._room(urgent, spare), self._slice())
            if usual := min(self._room(False, spare), room):
                self._held_by_right = self.held + usual
            else:
                self._held_by_right = min(self._held_by_right, self.held)
            self._reserved += room
            if spare:
                self._last_spared = time.monotonic()
            return room

    def release(self, jobs: int) -> None:
        """Of those reserved, so many weren't claimed."""
        with self._changed:
            self._reserved -= jobs
            self._offer_room()

    def weigh(self, input_bytes: int) -> None:
        """A job has started."""
        self._job_bytes = JOB_BYTES + INPUT_COPIES * input_bytes
        self._free_bytes -= self._job_bytes

    def finish(self, input_bytes: int) -> None:
        self._free_bytes += JOB_BYTES + INPUT_COPIES * input_bytes
        self._finishes.append(time.monotonic())
        self._finished += 1
        self._note_room()

    def set_aside(self, aside: Aside, jobs: int) -> None:
        self._aside[aside] += jobs
        if jobs > 0:
            self._note_room()

    def stop(self) -> None:
        """Claim nothing until `go_on` has been called as often."""
        with self._changed:
            self._stoppages += 1

    def go_on(self) -> None:
        with self._changed:
            self._stoppages -= 1
            self._changed.notify_all()

    def shortage(self) -> str | None:
        """What it has run out of: "memory", "files" or "slots"."""
        with self._changed:
            if self.held > self.slots and self._free_bytes < self._job_bytes * USUAL_SLICE:
                return "memory"
            if self.held > max(self._most_jobs - USUAL_SLICE, self.slots):
                return "files"
            return None if self._stoppages or self._is_worth_a_claim(False, 0) else "slots"

    def _note_room(self) -> None:
        """A fast worker claims many jobs at a time, so it needn't look after each one."""
        self._changes_until_offer -= 1
        if self._changes_until_offer <= 0:
            with self._changed:
                self._changes_until_offer = self._ahead() // 16
                self._offer_room()

    def _offer_room(self) -> None:
        if time.monotonic() - self._last_spared < 2 * PATIENCE_SECONDS:
            self._changed.notify_all()
        elif self._is_worth_a_claim(False, 0):
            self._changed.notify()

    def _ahead(self) -> int:
        a_second_ago = time.monotonic() - 1
        while self._finishes and self._finishes[0] < a_second_ago:
            self._finishes.popleft()
        return len(self._finishes) // 10

    def _slice(self) -> int:
        return next((size for size in SLICES if size * 1.5 <= self._ahead()), USUAL_SLICE)

    def _room(self, urgent: bool, spare: int) -> int:
        fitting = min(self._most_jobs - self.held, self._free_bytes // self._job_bytes)
        aside = (
            spare
            + self._aside[_CALLING]
            + min(self._aside[_BACKING_OFF], MOST_BACKING_OFF)
            + min(self._aside[_THREAD_BACKING_OFF], self.slots)
        )
        own = self.slots + self._ahead() - self.held
        room = max(own, min(own + aside, fitting))
        if urgent:
            # Room also shrinks under the jobs held, as when a fast provider stalls.
            used = max(min(-room, self.held - self._held_by_right), 0)
            # Half of what is left, so that a new batch leaves some for a single job.
            room = max(room, 0) + math.ceil((URGENT_EXTRA - used) / 2)
        return 0 if self._stoppages else max(room, 0)

    def _is_worth_a_claim(self, urgent: bool, spare: int) -> bool:
        worthwhile = 1 if urgent else min(max(self._ahead() * 2 // 3, 1), self._slice())
        return self._room(urgent, spare) >= worthwhile


class Isolation:
    """Gives a job that is suspected of killing its worker the whole process to itself."""

    def __init__(self) -> None:
        self._running = 0
        self._turn = asyncio.Lock()
        self._is_empty = asyncio.Event()
        self._is_empty.set()

    async def enter(self, *, alone: bool) -> None:
        if alone:
            await self._turn.acquire()
            try:
                await self._is_empty.wait()
            except asyncio.CancelledError:
                self._turn.release()
                raise
        elif self._turn.locked():
            async with self._turn:
                pass
        self._running += 1
        self._is_empty.clear()

    def leave(self, *, alone: bool) -> None:
        self._running -= 1
        if not self._running:
            self._is_empty.set()
        if alone:
            self._turn.release()
