"""Subscribing to the topic from Python, sync and async, one event at a time."""

import asyncio
import inspect
import threading
import traceback
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack
from typing import Protocol

import orjson

from jobmill.errors import InputError
from jobmill.schemas.events import Event, EventFilter, as_event
from jobmill.settings import Settings
from jobmill.store.connection import Store
from jobmill.store.events import groups
from jobmill.store.events.readers import Failure, Member, Tail, Taken
from jobmill.store.events.replay import MissingEventsError, extent
from jobmill.waiting import backoff

# Few, so that a slow member doesn't sit on events that the others could handle.
PAGE = 16
POLL_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 60
LEFT = "The subscriber left while handling it."


class Connected(Protocol):
    """What a subscriber uses of a client's backend."""

    settings: Settings
    notify: Callable[[str], None]
    cleanup: ExitStack

    @property
    def store(self) -> Store: ...


def open_reader(
    backend: Connected,
    group: str | None,
    wanted: EventFilter,
    start: str | None,
    *,
    follow: bool,
    skip_missing: bool,
    most_failures: int | None = None,
) -> Member | Tail:
    def report(gap: MissingEventsError) -> None:
        backend.notify(f"{gap} Going on without them.")

    store, settings, on_gap = backend.store, backend.settings, report if skip_missing else None
    place = ("start" if wanted.batches else "oldest") if start is None else str(start)
    reader: Member | Tail
    if group is None:
        reader = Tail(store, settings, wanted, place, follow=follow, on_gap=on_gap)
    else:
        reader = Member(
            store,
            settings,
            groups.check_name(group),
            wanted,
            place,
            follow=follow,
            most_failures=most_failures,
            on_gap=on_gap,
        )
    if not start and place == "oldest" and reader.is_new and (trimmed := extent(store).trimmed):
        backend.notify(
            f"Leaving out {trimmed:,} earlier events, which only the archive has. "
            'Reading from "start" includes them.'
        )
    return reader


class Feed:
    """Each call returns soon, so that asyncio can run it in a thread and still be cancelled."""

    def __init__(self, backend: Connected, reader: Member | Tail, max_attempts: int) -> None:
        self.is_stopped = False
        self._backend = backend
        self._reader = reader
        self._max_attempts = max_attempts
        self._page: deque[Taken] = deque()
        self._current: Taken | None = None
        self._has_begun = False
        self._lock = threading.RLock()
        # An embedded Redis goes with its client, and must be told of the events first.
        close = weakref.WeakMethod(self.close)
        backend.cleanup.callback(lambda: (method := close()) and method())

    @property
    def is_over(self) -> bool:
        return self.is_stopped or (self._reader.is_over and not self._page)

    def begin(self) -> None:
        if self._has_begun:
            raise InputError("A subscription can be read once. Call subscribe again.")
        self._has_begun = True

    def poll(self) -> Event | None:
        with self._lock:
            if not self._page and not self.is_stopped:
                self._page.extend(self._reader.take(PAGE, POLL_SECONDS))
            if self.is_stopped or not self._page:
                return None
            taken = self._page.popleft()
            if not self._reader.holds(taken.position):
                return None
            try:
                event = as_event(taken.position, orjson.loads(taken.event))
            except (ValueError, TypeError):
                self._backend.notify(f"Entry {taken.position} of the stream is no jobmill event.")
                self._reader.settle(failed=[Failure(taken.position, "It is no event.", None)])
                return None
            self._current = taken
            return event

    def acknowledge(self) -> None:
        with self._lock:
            taken, self._current = self._current, None
            if taken:
                self._reader.settle([taken.position])

    def fail(self, error: Exception) -> None:
        """Without a group there is nowhere to keep the event, so the error is raised again."""
        if isinstance(self._reader, Tail):
            raise error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raised = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        with self._lock:
            taken, self._current = self._current, None
            if taken is None:
                return
            first = self._backend.settings.backoff_seconds
            wait = backoff(taken.failures + 1, first, LONGEST_RETRY_SECONDS)
            failure = self._failure(taken, f"{raised}: {error}", wait)
            self._reader.settle(failed=[failure])
        # Without the error's message, which may quote a ticket.
        fate = "It is a dead letter" if failure.retry_seconds is None else "It will be tried again"
        self._backend.notify(f"The handler raised {raised} for event {taken.position}. {fate}.")

    def close(self, *, blame: bool = True) -> None:
        self.is_stopped = True
        with self._lock:
            taken, self._current = self._current, None
            self._reader.close([self._failure(taken, LEFT, 0)] if taken and blame else [])

    def _failure(self, taken: Taken, error: str, retry_seconds: float) -> Failure:
        is_last = taken.failures + 1 >= self._max_attempts
        return Failure(taken.position, error, None if is_last else retry_seconds)


class Subscription:
    """Events from the result stream, to loop over or to hand to a function, once.

    In a group, an event is acknowledged when the loop comes back for the next, or the handler
    returns. Leaving the loop any other way than by `stop` counts as a failure of that event.
    """

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __iter__(self) -> Iterator[Event]:
        feed = self._feed
        feed.begin()
        try:
            while not feed.is_over:
                if event := feed.poll():
                    yield event
                    feed.acknowledge()
        finally:
            feed.close()

    def run(self, handler: Callable[[Event], object]) -> None:
        """Call `handler` with each event. In a group, a failure is retried a few times."""
        for event in self:
            try:
                outcome = handler(event)
            except Exception as error:
                self._feed.fail(error)
            else:
                if inspect.iscoroutine(outcome):
                    outcome.close()
                    self._feed.close(blame=False)
                    raise InputError("This handler is async. Subscribe with AsyncClient.")

    def stop(self) -> None:
        """End after the current event. Safe from a handler, another thread or a signal."""
        self._feed.is_stopped = True


class AsyncSubscription:
    """`Subscription` for asyncio."""

    def __init__(self, subscription: Subscription) -> None:
        self._feed = subscription._feed

    async def __aiter__(self) -> AsyncIterator[Event]:
        feed = self._feed
        feed.begin()
        try:
            while not feed.is_over:
                if event := await asyncio.to_thread(feed.poll):
                    yield event
                    await asyncio.to_thread(feed.acknowledge)
        except asyncio.CancelledError:
            await asyncio.to_thread(feed.close, blame=False)
            raise
        finally:
            await asyncio.to_thread(feed.close)

    async def run(self, handler: Callable[[Event], Awaitable[object] | object]) -> None:
        try:
            async for event in self:
                try:
                    outcome = handler(event)
                    if inspect.isawaitable(outcome):
                        await outcome
                except Exception as error:
                    await asyncio.to_thread(self._feed.fail, error)
        finally:
            await asyncio.to_thread(self._feed.close, blame=False)

    def stop(self) -> None:
        self._feed.is_stopped = True
