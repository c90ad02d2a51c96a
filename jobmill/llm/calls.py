"""A job's calls to its model, under the one retry policy.

`JobModel` goes to the fallbacks while a model is down or out of quota. A `Call` is one prompt to
one model, and decides whether a failure is the job's or the provider's. Each of its `Attempts`
waits for the budget and its turn, is sent, and is paid for.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from jobmill.errors import BatchBlocked, JobFailed
from jobmill.llm.account import Account
from jobmill.llm.chat import PROBE, ContextOverflow, Prompt
from jobmill.llm.embeddings import Embeddings, Vector
from jobmill.llm.failures import (
    CallFailure,
    Rejected,
    Throttled,
    Transient,
    TurnedAway,
    unknown_model,
)
from jobmill.llm.health import LONGEST_PROBE_INTERVAL_SECONDS, Outage
from jobmill.llm.lane import Lane, Upstream
from jobmill.llm.pacing import Size
from jobmill.llm.prices import Pricing, embedding_pricing
from jobmill.llm.replies import Reply
from jobmill.llm.terms import (
    SMALLEST_CONTEXT,
    Terms,
    cannot_fit,
    options_named_in,
    options_used_by,
    was_cut,
)
from jobmill.llm.tokens import likely_input_tokens
from jobmill.llm.waits import Retry, Waits, ring
from jobmill.logs import log
from jobmill.waiting import (
    async_polls,
    backoff,
)

REJECTIONS_BEFORE_PROBING = 20
# A prompt of fewer tokens fits any context, so the server needn't be asked for that.
LONG_PROMPT_TOKENS = 1500
# For a call that has somewhere else to go.
FAILURES_BEFORE_FALLING_BACK = 2

_SECOND_OPINION_SECONDS = 5
# JSON mode insists on the word.
_PROBE_INSTRUCTIONS = {"role": "system", "content": "Be brief, in JSON if you must."}

# A wrong key or model is for someone to correct, and a fallback would only hide it.
OUTAGES = ("provider_down", "quota_exhausted", "rate_limited")
# How long a model that is down is avoided, as a multiple of JOBMILL_BACKOFF_SECONDS.
AVOIDING_BACKOFFS = 60

PricingOf = Callable[[Upstream, str], Pricing | None]


@dataclass(slots=True)
class Attempts:
    """One job's, at one model."""

    upstream: Upstream
    lane: Lane
    model: str
    pricing: Pricing | None
    batch_id: str
    account: Account
    waits: Waits

    async def make(self, prompt: Prompt, size: Size, without: Set[str]) -> Reply:
        upstream, lane, account, waits = self.upstream, self.lane, self.account, self.waits
        asked, limit = (self.model, self.pricing, prompt), size.output_limit
        await upstream.provider.warm_up()
        most = await account.budget.hold(*asked, limit) if account.budget else 0
        is_sent, cost = False, None
        try:
            permit = lane.gate.request(self.batch_id, size, waits.share)
            try:
                booked = await waits.until(permit)
                account.calls, is_sent = account.calls + 1, True
                if lane.is_adaptive:
                    waits.step_aside("calling")
                sending = upstream.provider.send(self.model, prompt, limit, without)
                reply = await lane.watch(sending, size, booked, waits)
            finally:
                if is_sent and lane.is_adaptive:
                    waits.step_back()
                if is_sent or not (permit.cancel() or permit.cancelled() or permit.exception()):
                    lane.gate.leave(self.batch_id)
            cost = account.charge(*asked, reply)
        except CallFailure as failure:
            if failure.billed:
                cost = account.charge(*asked, failure.billed)
            elif failure.is_lost:
                account.charge_lost(*asked, limit)
            raise
        except asyncio.CancelledError:
            if is_sent:
                account.charge_lost(*asked, limit)
            raise
        finally:
            if account.budget:
                await account.budget.release(most, cost)
        return reply


class Call:
    """One prompt to one model, tried until it is answered or is known to fail."""

    def __init__(self, attempts: Attempts, prompt: Prompt, *, has_fallback: bool = False) -> None:
        self._attempts = attempts
        self._prompt = prompt
        self._has_fallback = has_fallback
        self._upstream = upstream = attempts.upstream
        self._quirks = upstream.provider.quirks(attempts.model)
        self._lane = attempts.lane
        self._health = self._lane.health
        self._terms = Terms(self._quirks, prompt)
        self._failures = self._throttlings = 0
        self._failing_since = 0.0

    async def answer(self) -> str:
        self._lane.open_call(self._attempts.batch_id)
        try:
            return await self._answer()
        finally:
            self._lane.close_call(self._attempts.batch_id)

    async def _answer(self) -> str:
        prompt, terms = self._prompt, self._terms
        while True:
            if self._health.outage:
                await self._sit_out_any_outage()
            if terms.estimate > LONG_PROMPT_TOKENS or terms.wants_to_think:
                await self._upstream.provider.learn_context(self._attempts.model)
                if cannot_fit(prompt, terms.estimate, self._quirks.limits.context):
                    raise ContextOverflow
            limit = terms.output_limit()
            terms.catch_up()
            try:
                size = Size(terms.estimate, limit)
                reply = await self._attempts.make(prompt, size, terms.without)
                is_cut = reply.input_tokens >= SMALLEST_CONTEXT and await self._was_cut(reply)
            except TurnedAway:
                pass
            except Throttled as throttled:
                await self._wait_out(throttled)
            except Transient as failure:
                await self._recover(failure)
            except ContextOverflow as overflow:
                if not terms.after_overflow(overflow, limit):
                    raise
            except Rejected as rejected:
                named = options_named_in(rejected.details)
                if not terms.after_rejection(named, rejected.details, limit):
                    await self._blame(rejected)
            else:
                if is_cut:
                    raise ContextOverflow
                if not terms.after_reply(reply, limit):
                    left_out = self._upstream.left_out(self._attempts.model, prompt, terms.without)
                    self._attempts.account.notices.update(left_out)
                    return reply.answer_to(prompt)

    async def _was_cut(self, reply: Reply) -> bool:
        terms, provider = self._terms, self._upstream.provider
        if not provider.endpoint.may_cut:
            return False
        if terms.estimate > LONG_PROMPT_TOKENS:
            await provider.learn_context(self._attempts.model, has_answered=True)

        def send(longer: Prompt) -> Awaitable[Reply]:
            return self._attempts.make(longer, _size_of_probe(longer), terms.without)

        return await was_cut(self._prompt, terms.estimate, reply, self._quirks, send)

    async def _wait_out(self, throttled: Throttled) -> None:
        self._throttlings += 1
        self._health.raise_if_hopeless(has_fallback=self._has_fallback)
        if not throttled.retry_after:  # Otherwise the gate or an outage holds the call.
            first = self._upstream.settings.backoff_seconds
            await self._attempts.waits.sleep(backoff(self._throttlings, first))

    async def _recover(self, failure: Transient) -> None:
        """Wait for the next attempt, or decide whether the job or the provider is at fault."""
        self._failures = failures = self._failures + 1
        settings, most = self._upstream.settings, self._upstream.settings.max_attempts
        self._health.raise_if_hopeless(has_fallback=self._has_fallback)
        if self._has_fallback and self._health.avoided_until:
            raise BatchBlocked("provider_down", f"The provider is down. {failure} Check it.")
        has_waited = failures >= FAILURES_BEFORE_FALLING_BACK or failure.code == "timeout"
        if self._has_fallback and has_waited:
            await self._see_that_the_provider_works(failure)
        if failures < most:
            now, asked = time.monotonic(), min(failure.retry_after, LONGEST_PROBE_INTERVAL_SECONDS)
            self._failing_since = self._failing_since or now
            place = self._upstream.endpoint.label, self._attempts.model
            due = now + max(asked, backoff(failures, settings.backoff_seconds))
            await self._attempts.waits.back_off(
                Retry(*place, failure.label, self._failing_since, due)
            )
        # Asked before the last attempt: an outage that ends just after it mustn't fail the job.
        if failures == max(most - 1, 1):
            await self._see_that_the_provider_works(failure)
        if failures >= most:
            raise JobFailed(failure.code, f"{failure} Gave up after {most} attempts.")
        self._attempts.account.retries += 1
        self._upstream.activity.counters["retries"] += 1

    async def _see_that_the_provider_works(self, failure: Transient) -> None:
        recently = time.monotonic() - self._upstream.settings.backoff_seconds
        if self._health.last_reply <= recently:
            if not self._health.outage:
                self._health.open_outage(failure, is_probe_due=True)
            await self._sit_out_any_outage()

    async def _sit_out_any_outage(self) -> None:
        health = self._health
        while outage := health.outage:
            health.raise_if_hopeless(has_fallback=self._has_fallback)
            now = time.monotonic()
            if now < outage.next_probe:
                await self._attempts.waits.sleep(outage.next_probe - now, outage.alarms)
            elif not health.is_throttled:
                await self._probe_for_all(outage)
            elif now >= health.asked_until:
                health.end_outage()
            else:
                # A trivial call could pass a limit that this one can't, so this one is the probe.
                outage.next_probe = now + LONGEST_PROBE_INTERVAL_SECONDS
                return

    async def _probe_for_all(self, outage: Outage) -> None:
        outage.next_probe = time.monotonic() + self._upstream.endpoint.timeout_seconds + 1
        try:
            if await self._probe(PROBE, self._terms.without) is None:
                self._health.note_failed_probe(outage)
            else:
                self._health.forget()
                if not outage.failed_probes:
                    self._health.note_false_alarm()
        except BaseException:
            outage.next_probe = time.monotonic()
            raise
        finally:
            ring(outage.alarms)

    async def _blame(self, rejected: Rejected) -> None:
        """A rejection that names no option fails its job alone, unless any job would get it."""
        terms, form = self._terms, self._terms.form
        form.rejections_in_a_row += 1
        # Until the model has taken one such request, the calls in flight tell what this one means.
        async for _ in async_polls(_SECOND_OPINION_SECONDS, sleep=self._attempts.waits.sleep):
            if form.is_accepted or form.rejections_in_a_row != 1 or self._lane.gate.is_idle:
                break
        async with form.diagnosing:
            # A hint is always tested, since calls that began before a limit was hit still succeed.
            has_hint = rejected.may_lack_model or rejected.account_trouble
            enough = REJECTIONS_BEFORE_PROBING if form.is_accepted and not has_hint else 0
            if form.without <= terms.without and form.rejections_in_a_row >= enough:
                self._quirks.note_accepted(form, await self._what_to_leave_out(rejected))
        if not terms.catch_up():
            raise rejected

    async def _what_to_leave_out(self, rejected: Rejected) -> frozenset[str]:
        """Tries a trivial prompt with the same options, then with none, then with each."""
        without = self._terms.form.without | (self._terms.without & {"max_tokens"})
        used = options_used_by(self._prompt, self._upstream.settings.reasoning_effort)
        messages = [*([_PROBE_INSTRUCTIONS] if "system" in used else []), *PROBE.messages]
        trivial = replace(self._prompt, messages=messages)

        async def is_accepted(left_out: frozenset[str]) -> bool:
            while (verdict := await self._probe(trivial, left_out)) is None:
                await self._recover(Transient("provider_error", "The provider failed."))
            return verdict

        if await is_accepted(without):
            return without
        suspects, without = used - without, without | used
        if not suspects or not await is_accepted(without):
            if rejected.may_lack_model:
                raise unknown_model(f"HTTP {rejected.status}")
            message = f"{rejected} It rejects a trivial one too. Check the key, credit and model."
            raise BatchBlocked(rejected.account_trouble or "rejected", message)
        for option in sorted(suspects):
            if await is_accepted(without - {option}):
                without -= {option}
        return without

    async def _probe(self, prompt: Prompt, without: frozenset[str]) -> bool | None:
        """Whether the model takes this request. None if it failed to say."""
        while True:
            try:
                await self._attempts.make(prompt, _size_of_probe(prompt), without)
            except TurnedAway:
                await self._sit_out_any_outage()
            except Throttled as throttled:
                await self._wait_out(throttled)
                if self._health.outage and self._health.is_throttled:
                    await self._sit_out_any_outage()
            except Transient:
                return None
            except JobFailed:
                return False
            else:
                return True


def _size_of_probe(prompt: Prompt) -> Size:
    return Size(likely_input_tokens(prompt), PROBE.max_output_tokens)


class JobModel:
    """One job's calls. A handler reaches it as a `chat.Model`, through its journal."""

    def __init__(
        self,
        upstream: Upstream,
        fallbacks: Sequence[Upstream],
        batch_id: str,
        name: str,
        pricing_of: PricingOf,
        account: Account,
        waits: Waits,
    ) -> None:
        self.name = name
        self.is_local = upstream.endpoint.is_local
        self.account = account
        self.waits = waits
        self.fallback: str | None = None
        """The last one that answered for the job, if any did, as "MODEL at PROVIDER"."""
        self._upstream = upstream
        self._fallbacks = fallbacks
        self._batch_id = batch_id
        self._pricing_of = pricing_of

    @property
    def context_tokens(self) -> int:
        return self._upstream.provider.context_tokens(self.name)

    def complete(self, prompt: Prompt) -> Coroutine[Any, Any, str]:
        model = prompt.model or self.name
        if self._fallbacks:
            return self._complete_or_fall_back(model, prompt)
        return self._call(self._upstream, model, prompt).answer()

    def embed(self, texts: Sequence[str], model: str) -> AsyncGenerator[list[Vector], None]:
        """Each call's vectors, once it is paid for."""
        own = self._pricing_of(self._upstream, self.name)
        pricing, is_listed = embedding_pricing(model, own.price if own else None)
        if pricing and not is_listed:
            self.account.notices.add(f"{model} has no listed price, so the chat model's is used")
        embeddings = Embeddings(self._upstream.endpoint, model, pricing, self.account, self.waits)
        return embeddings.of(texts)

    async def _complete_or_fall_back(self, model: str, prompt: Prompt) -> str:
        first = self._upstream
        interval, troubles = AVOIDING_BACKOFFS * first.settings.backoff_seconds, ""
        for upstream in first, *self._fallbacks:
            name = model if upstream is first else upstream.endpoint.model
            health, is_last = upstream.lane(name).health, upstream is self._fallbacks[-1]
            if not (is_last or health.is_worth_a_try(interval)):
                continue
            try:
                return await self._try(upstream, name, prompt, has_fallback=not is_last)
            except BatchBlocked as blocked:
                if blocked.code in ("budget_reached", "team_budget_reached") or (
                    upstream is first and blocked.code not in OUTAGES
                ):
                    raise
                if upstream is not first:
                    troubles += f" The fallback {upstream.endpoint.title} failed: {blocked.code}."
                if blocked.code != "unknown_price" and not health.avoided_until:
                    log(logging.WARNING, "avoiding a model", model=name, code=blocked.code)
                    health.avoided_until = time.monotonic() + interval
        # The first was given up on early, in the hope of a fallback.
        try:
            return await self._call(first, model, prompt).answer()
        except BatchBlocked as blocked:
            raise BatchBlocked(blocked.code, f"{blocked}{troubles}") from None

    async def _try(
        self, upstream: Upstream, model: str, prompt: Prompt, *, has_fallback: bool
    ) -> str:
        try:
            answer = await self._call(upstream, model, prompt, has_fallback=has_fallback).answer()
        except JobFailed:
            self._note_answer_of(upstream)
            raise
        self._note_answer_of(upstream)
        return answer

    def _note_answer_of(self, upstream: Upstream) -> None:
        if upstream is not self._upstream:
            self.fallback = upstream.endpoint.title
            self.account.notices.add(f"The fallback {self.fallback} answered")

    def _call(
        self, upstream: Upstream, model: str, prompt: Prompt, *, has_fallback: bool = False
    ) -> Call:
        pricing = self._pricing_of(upstream, model)
        parts = model, pricing, self._batch_id, self.account, self.waits
        attempts = Attempts(upstream, upstream.lane(model), *parts)
        return Call(attempts, prompt, has_fallback=has_fallback)
