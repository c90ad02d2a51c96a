"""A model as all of a worker's calls share it.

An `Upstream` is one provider, with a `Lane` for each model. A lane has the model's pace, its share
of the fleet's concurrency, its health, and a `Gate` at which calls wait for all three.
"""

import asyncio
import logging
import math
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

from jobmill.errors import BatchBlocked, JobFailed
from jobmill.llm.chat import Prompt
from jobmill.llm.concurrency import FIRST_CALLS, Sent, Window
from jobmill.llm.endpoint import Endpoint
from jobmill.llm.failures import Throttled, Transient, TurnedAway
from jobmill.llm.health import LONGEST_HOLD_SECONDS, Health, Patience
from jobmill.llm.pacing import Pacer, Size
from jobmill.llm.provider import Provider
from jobmill.llm.replies import Reply
from jobmill.llm.terms import (
    NOTICED_OPTIONS,
    options_used_by,
)
from jobmill.llm.waits import Share, Waits
from jobmill.logs import log
from jobmill.schemas.holdups import Holdup
from jobmill.schemas.records import LATENCY_BOUNDS
from jobmill.settings import Settings

_DOUBLING_SECONDS = 0.2
# The first few calls leave time for a 429 to come back, so that a low limit costs only one.
_FEW_CALLS, _REFUSAL_SECONDS = 6, 0.15
_ASK_AGAIN_SECONDS = 0.2
# The next starts are booked this long before the last, so that the round trip leaves no gap.
_LEAD_SECONDS = 0.05
_MOST_BOOKED = 256
_FEW_BATCHES = 8
_MOST_EXTRA = 8
# What teams have used is counted in these, so that it stays comparable if the limit changes.
_TOKENS_A_CALL = 1000

# Seconds between adjustments. The fleet forgets a worker that is silent for two.
_SOONEST, _LATEST = 0.2, 1

NOTICEABLE_SECONDS = 2
SILENT_SECONDS = 5

_WITHIN = [f"calls_within:{bound}" for bound in (*LATENCY_BOUNDS, "inf")]


class Waiter(NamedTuple):
    permit: asyncio.Future[int]
    size: Size
    since: float


class Slots:
    """The most calls that a worker may have in flight to one provider, whatever their models."""

    def __init__(self, count: int) -> None:
        self.count = self.free = count
        self.gates: deque[Gate] = deque()

    def give_back(self, gate: "Gate") -> None:
        self.free += 1
        if self.free > 1:
            gate.admit()
            return
        self.gates.rotate()
        for waiting in self.gates:
            waiting.admit()


class Gate:
    """Decides which call goes next at the slots and the rate limit.

    It is one of the team that has used least of its share, whose batches take turns.
    """

    def __init__(self, slots: Slots, pacer: Pacer) -> None:
        self.limit = slots.count
        """Of this model's calls. A batch with none in flight may go a little past it."""
        self.is_limit_strict = False
        self.in_flight = 0
        self.in_flight_by_batch: Counter[str] = Counter()
        self.busy_since = 0.0
        self._slots = slots
        # A provider's limits are unknown until it first replies, so the gate opens by steps.
        self._opening: float = FIRST_CALLS
        self._widening: asyncio.TimerHandle | None = None
        self._pacer = pacer
        self._lines: dict[str, deque[Waiter]] = {}
        self._turns: dict[Share, deque[str]] = {}
        self._used: dict[Share, float] = {}
        """Calls, or tokens where those are the limit, over the share's weight."""
        self._used_by_last = 0.0
        self._newcomers: set[str] = set()
        self._booked = 0
        """Starts that are still to come."""
        self._pump: asyncio.Task[None] | None = None
        slots.gates.append(self)

    @property
    def is_idle(self) -> bool:
        return not (self.in_flight or self._turns)

    def waiting(self) -> list[Waiter]:
        return [waiter for waiter in chain(*self._lines.values()) if not waiter.permit.done()]

    def request(self, batch_id: str, size: Size, share: Share) -> asyncio.Future[int]:
        """Resolves, to the tokens booked, once the call may start. Then `leave` must follow."""
        permit: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        if batch_id not in self._lines:
            if self._lines:
                self._newcomers.add(batch_id)
            self._lines[batch_id] = deque()
            if not (turns := self._turns.setdefault(share, deque())):
                # A team that was idle has saved nothing up.
                self._used[share] = max(self._used.get(share, 0), self._used_by_last)
            # A newcomer goes first, unless so many come that they would starve the others.
            turns.insert(0 if len(turns) < _FEW_BATCHES else len(turns), batch_id)
        self._lines[batch_id].append(Waiter(permit, size, time.monotonic()))
        self.admit()
        return permit

    def leave(self, batch_id: str) -> None:
        self.in_flight -= 1
        self.in_flight_by_batch[batch_id] -= 1
        if not self.in_flight_by_batch[batch_id]:
            del self.in_flight_by_batch[batch_id]
        self._slots.give_back(self)

    def charge(self, share: Share, tokens: int, *, calls: int) -> None:
        used = tokens / _TOKENS_A_CALL if self._pacer.is_short_of_tokens else calls
        self._used[share] += used / share.weight

    def open_fully(self) -> None:
        self._opening = math.inf

    def close(self) -> None:
        """Turn away the calls that are waiting, and open by steps again."""
        self._opening = 1
        self._fail_all(TurnedAway())

    def admit(self) -> None:
        if self._pacer.is_active:
            if self._pump is None and self._room() > self._booked:
                self._pump = asyncio.create_task(self._admit_at_pace())
        else:
            while self._room() > 0:
                self._let_next_in(0)
        if self._turns and self._opening <= self.in_flight and self._widening is None:
            wider = self._opening + max(self._opening // 8, 1)
            seconds = _DOUBLING_SECONDS * math.log2(wider / self._opening)
            if self._opening < _FEW_CALLS:
                seconds = max(seconds, _REFUSAL_SECONDS)
            self._widening = asyncio.get_running_loop().call_later(seconds, self._widen)

    def _widen(self) -> None:
        if self._opening < math.inf:
            self._opening += max(self._opening // 8, 1)
        self._widening = None
        self.admit()

    def _room(self) -> int:
        if not (self._turns and self._slots.free):
            return 0
        room = self.limit - self.in_flight
        may_exceed = room <= 0 and not self.is_limit_strict
        if may_exceed and self._turns[self._next_team()][0] not in self.in_flight_by_batch:
            # The limit may have shrunk under calls that then stalled, and those aren't extra.
            extra = min(-room, max(len(self.in_flight_by_batch) - 1, 0))
            room = int(extra < min((self.in_flight - extra) // 2, _MOST_EXTRA))
        return int(min(room, self._slots.free, self._opening - self.in_flight))

    async def _admit_at_pace(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while (room := self._room()) > self._booked:
                waiting = (w for w in chain(*self._lines.values()) if not w.permit.done())
                unbooked = islice(waiting, self._booked, min(room, self._booked + _MOST_BOOKED))
                costs = [self._pacer.expected_tokens(waiter.size) for waiter in unbooked]
                if not costs:
                    if not self._booked:
                        self._let_next_in(0)  # Only clears out the calls that gave up.
                    return
                delays = await self._pacer.book(costs, has_newcomer=bool(self._newcomers))
                for delay, tokens in zip(delays, costs, strict=False):
                    self._booked += 1
                    loop.call_later(delay, self._use_start, tokens)
                # Booking on at once would ask Redis for one start at a time.
                pause = (
                    max(delays[-1] - _LEAD_SECONDS, delays[-1] / 2)
                    if delays
                    else _ASK_AGAIN_SECONDS
                )
                await asyncio.sleep(pause)
        except Exception as error:
            self._fail_all(error)
        finally:
            self._pump = None

    def _use_start(self, tokens: int) -> None:
        """Who gets a start is decided only now, so that a newcomer can have it."""
        self._booked -= 1
        is_held = self._pacer.held_until > time.monotonic() + 0.005
        if is_held or not (self._room() > 0 and self._let_next_in(tokens)):
            self._pacer.refund(tokens)
        self.admit()

    def _fail_all(self, error: Exception) -> None:
        for waiter in self.waiting():
            waiter.permit.set_exception(error)
        self._lines.clear()
        self._turns.clear()
        self._newcomers.clear()

    def _next_team(self) -> Share:
        teams: Iterable[Share] = self._turns
        if self.in_flight >= self.limit:  # Only a batch with no call in flight may pass it.
            heads = self._turns.items()
            teams = [it for it, turns in heads if turns[0] not in self.in_flight_by_batch] or teams
        return min(teams, key=self._used.__getitem__)

    def _let_next_in(self, booked: int) -> bool:
        while self._turns:
            turns = self._turns[share := self._next_team()]
            self._newcomers.discard(batch_id := turns.popleft())
            permit = self._lines[batch_id].popleft().permit
            if self._lines[batch_id]:
                turns.append(batch_id)
            else:
                del self._lines[batch_id]
            if not turns:
                del self._turns[share]
            if not permit.done():
                self._used_by_last = self._used[share]
                self.charge(share, booked, calls=1)
                if not self.in_flight:
                    self.busy_since = time.monotonic()
                self.in_flight += 1
                self.in_flight_by_batch[batch_id] += 1
                self._slots.free -= 1
                permit.set_result(booked)
                return True
        return False


class Shared(Protocol):
    """What the fleet shares of the model. See `pacing.Book` and `concurrency.Exchange`."""

    def book(self, news: dict[str, Any]) -> tuple[bool, int, list[float]]: ...

    def exchange(
        self, report: dict[str, Any], level: dict[str, Any] | None
    ) -> tuple[Any, list[Any]]: ...


class Lane:
    def __init__(
        self,
        settings: Settings,
        endpoint: Endpoint,
        model: str,
        slots: Slots,
        shared: Shared,
        patience: Patience,
        activity: "Activity",
    ) -> None:
        self.endpoint = endpoint
        self.model = model
        self.slots = slots
        self.pacer = Pacer(shared.book, settings.rpm, settings.tpm, is_azure=endpoint.is_azure)
        self.gate = Gate(slots, self.pacer)
        self.health = Health(settings, self.gate.close)
        self.window = Window(endpoint, shared.exchange, patience)
        self.patience = patience
        self._activity = activity
        self.is_adaptive = is_adaptive(settings, endpoint)
        self.calls: Counter[str] = Counter()
        """By batch, from their first attempt to their last."""
        self.usual_seconds = 0.0
        self.starts: dict[object, float] = {}
        """Of the attempts in flight, oldest first."""
        self._open_calls = self._replies = 0
        self._adjusting: asyncio.Task[None] | None = None
        if self.is_adaptive:
            self.gate.limit = self.window.share

    @property
    def has_waiting_calls(self) -> bool:
        return self._open_calls > self.gate.in_flight

    def open_call(self, batch_id: str) -> None:
        """`close_call` must follow, after its last attempt."""
        self.calls[batch_id] += 1
        self._open_calls += 1
        if self.is_adaptive and self._adjusting is None and self._needs_adjusting:
            self._adjusting = asyncio.create_task(self._keep_adjusting())

    def close_call(self, batch_id: str) -> None:
        self._open_calls -= 1
        self.calls[batch_id] -= 1
        if not self.calls[batch_id]:
            del self.calls[batch_id]
        # Trouble lasts only while a call is waiting it out, and so ends with its batch.
        if not self.has_waiting_calls:
            self.health.forget()

    async def watch(self, sending: Awaitable[Reply], size: Size, booked: int, job: Waits) -> Reply:
        """Learn from how one attempt goes."""
        pacer, sent = self.pacer, self.window.note_sent(self.gate.in_flight)
        pacer.note_sent()
        is_probe = self.health.outage is not None
        started = self.starts[sending] = time.monotonic()
        try:
            reply = await sending
        except Throttled as throttled:
            is_short = throttled.retry_after <= LONGEST_HOLD_SECONDS
            pacer.note_throttled(booked, throttled.retry_after if is_short else 0)
            self.health.note_throttled(throttled)
            self._activity.counters["throttled"] += 1
            raise
        except Transient as failure:
            if failure.may_be_full and self.is_adaptive and self._is_just_full(sent):
                raise
            sent.tally.failures += not is_probe
            sent.tally.timeouts += failure.code == "timeout"
            self.health.note_failure(failure, job)
            raise
        except (JobFailed, BatchBlocked):
            pacer.refund(booked)
            raise
        finally:
            del self.starts[sending]
        seconds, self._replies = time.monotonic() - started, self._replies + 1
        self.usual_seconds += (seconds - self.usual_seconds) / min(self._replies, 20)
        self._activity.note_latency(seconds)
        self.health.note_reply(started)
        self.window.note_reply(sent, seconds, reply)
        tokens = pacer.note_reply(size, booked, started, reply)
        if pacer.is_short_of_tokens:
            self.gate.charge(job.share, tokens - booked, calls=0)
        if self._replies == 1:
            self.gate.open_fully()
        return reply

    def _is_just_full(self, sent: Sent) -> bool:
        """If so, no call takes the refused one's place, as it would be refused too."""
        is_full = self.window.note_refusal(sent, self.gate.in_flight - 1)
        self.gate.limit = self.window.share
        self.gate.is_limit_strict |= is_full
        if self._adjusting is None and self._needs_adjusting:
            self._adjusting = asyncio.create_task(self._keep_adjusting())
        return is_full

    @property
    def _needs_adjusting(self) -> bool:
        """A few calls at a time spare Redis the question."""
        return self._open_calls > min(FIRST_CALLS, self.gate.limit)

    async def _keep_adjusting(self) -> None:
        try:
            while self._needs_adjusting:
                limit = self.pacer.limit
                rate = limit.calls_per_second if limit else 0
                await self.window.adjust(
                    self._open_calls, self.gate.in_flight, rate, self.usual_seconds
                )
                self.gate.is_limit_strict = self.window.level.full_at > 0
                self.gate.limit = self.window.share
                self.gate.admit()
                await asyncio.sleep(min(max(self.usual_seconds / 10, _SOONEST), _LATEST))
        except Exception as error:
            log(logging.ERROR, "can't adjust the concurrency", error, model=self.model)
            await asyncio.sleep(_LATEST)
        finally:
            self._adjusting = None


def is_adaptive(settings: Settings, endpoint: Endpoint) -> bool:
    return settings.concurrency is None and not endpoint.is_local


@dataclass
class Activity:
    """Of all of a worker's providers together."""

    counters: Counter[str] = field(default_factory=Counter)

    def note_latency(self, seconds: float) -> None:
        self.counters[_WITHIN[bisect_left(LATENCY_BOUNDS, seconds)]] += 1
        self.counters["calls"] += 1
        self.counters["call_ms"] += round(seconds * 1000)


class Upstream:
    def __init__(
        self,
        settings: Settings,
        endpoint: Endpoint,
        shared: Callable[[str], Shared],
        activity: Activity,
        most_calls: int = 10_000,
    ) -> None:
        """`most_calls` is what the machine can bear, for when no concurrency is set."""
        self.settings = settings
        self.endpoint = endpoint
        self.activity = activity
        self.provider = Provider(settings, endpoint, self._note_limits)
        self.lanes: dict[str, Lane] = {}
        self._slots = Slots(most_calls if is_adaptive(settings, endpoint) else endpoint.concurrency)
        self._shared = shared
        self._logged: set[str] = set()

    def lane(self, model: str) -> Lane:
        if model not in self.lanes:
            shared = self._slots, self._shared(model), self.provider.patience, self.activity
            self.lanes[model] = Lane(self.settings, self.endpoint, model, *shared)
        return self.lanes[model]

    def left_out(self, model: str, prompt: Prompt, without: Set[str]) -> list[str]:
        """Notices of what a call did without, each of which is logged once."""
        if not without:
            return []
        dropped = options_used_by(prompt, self.settings.reasoning_effort).intersection(without)
        if "schema" in dropped:
            dropped.discard("schema_limits")
        notices = [
            f"{model} rejects {what}, so jobmill left that out"
            for option, what in NOTICED_OPTIONS.items()
            if option in dropped
        ]
        for notice in set(notices) - self._logged:
            self._logged.add(notice)
            log(logging.WARNING, notice)
        return notices

    def _note_limits(self, model: str, rpm: float | None, tpm: float | None) -> None:
        self.lane(model).pacer.note_limits(rpm, tpm)


def holdup_at(lane: Lane) -> Holdup | None:
    """What the model's calls are waiting for."""
    names = {"provider": lane.endpoint.label, "model": lane.model}
    return _trouble(lane, names) or _silence(lane, names) or _speed_limit(lane, names)


def on_the_clock(monotonic: float) -> datetime:
    moment = datetime.now(UTC) + timedelta(seconds=monotonic - time.monotonic() + 0.5)
    return moment.replace(microsecond=0)


def _trouble(lane: Lane, names: dict[str, str]) -> Holdup | None:
    health, now = lane.health, time.monotonic()
    asked = health.asked_until if health.asked_until > now else None
    has_lasted = health.troubled_seconds > NOTICEABLE_SECONDS
    if not (has_lasted or health.asked_until > now + NOTICEABLE_SECONDS):
        return None
    if (outage := health.outage) and isinstance(outage.cause, Transient):
        # While a probe is out, the next one's time is when this one times out.
        gives_up = max(health.gives_up_at, outage.next_probe if lane.starts else now)
        until, error = on_the_clock(asked or outage.next_probe), outage.cause.label
        return Holdup.of("provider_failing", until, on_the_clock(gives_up), **names, error=error)
    if health.is_throttled and (outage or asked or not lane.starts):
        pauses_at = on_the_clock(health.gives_up_at)
        return Holdup.of("throttled", on_the_clock(asked) if asked else None, pauses_at, **names)
    return None


def _silence(lane: Lane, names: dict[str, str]) -> Holdup | None:
    silent = time.monotonic() - max(lane.health.last_reply, lane.gate.busy_since)
    # The local model's first call takes a minute on a small machine, and nothing is wrong.
    usual = lane.endpoint.timeout_seconds / 2 if lane.endpoint.is_local else SILENT_SECONDS
    if not lane.starts or silent < max(usual, 1.5 * lane.usual_seconds):
        return None
    until = on_the_clock(next(iter(lane.starts.values())) + lane.patience.seconds)
    return Holdup.of("no_reply", until, None, **names, seconds=int(silent), calls=len(lane.starts))


def _speed_limit(lane: Lane, names: dict[str, str]) -> Holdup | None:
    gate, window = lane.gate, lane.window
    is_full = lane.is_adaptive and gate.in_flight >= 0.9 * gate.limit and gate.waiting()
    if not is_full and lane.pacer.is_delaying and (limit := lane.pacer.limit):
        return Holdup.of(limit.code, model=lane.model, limit=limit.per_minute, source=limit.source)
    if lane.endpoint.is_local and gate.in_flight:
        return Holdup.of("local_model", model=lane.model)
    if not lane.is_adaptive and lane.slots.free <= lane.slots.count // 10 and gate.in_flight:
        return Holdup.of("concurrency", calls=lane.slots.count)
    if is_full and window.level.is_at_capacity:
        return Holdup.of("provider_capacity", None, None, **names, calls=window.fleet_limit)
    return Holdup.of("ramping_up", model=lane.model, calls=window.fleet_limit) if is_full else None
