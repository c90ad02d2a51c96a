"""Gives each claimed job its way to the model: within its budget, and maybe by the Batch API."""

import asyncio
import logging
import time
from collections.abc import Callable, Set
from functools import cache, partial
from weakref import WeakValueDictionary

import orjson

from jobmill.errors import BatchBlocked, JobDeferred, JobFailed, JobSignal
from jobmill.llm.account import Account, Need, NoRoom
from jobmill.llm.batch_rows import LOCAL_HAS_NONE, Answer, Request, decode_answers, prompt_key
from jobmill.llm.calls import JobModel
from jobmill.llm.chat import ContextOverflow, Prompt
from jobmill.llm.endpoint import Endpoint, resolve_fallbacks
from jobmill.llm.lane import Activity, Lane, Upstream
from jobmill.llm.prices import Price, Pricing, flat_pricing, listed_pricing, pricing_of
from jobmill.llm.terms import Terms
from jobmill.llm.waits import Waits
from jobmill.logs import log
from jobmill.schemas.teams import BUDGET_WARNING
from jobmill.settings import Settings
from jobmill.store.fleet import SharedPace
from jobmill.store.jobs.leases import Claim, ClaimedJob, Leases, Outcome, Reservation
from jobmill.store.jobs.spec import StoredBatch
from jobmill.waiting import async_polls
from jobmill.workers.shared_call import SharedCall

_OF_THE_FIRST_SERVER = ("rpm", "tpm", "context_tokens")
WARN_AGAIN_SECONDS = 3600
MOSTLY_SPENT = f"The team has spent {BUDGET_WARNING:.0%} or more of its monthly budget"


class Budget:
    """Reserves the most that each call can cost. The job's commit then settles it."""

    def __init__(self, leases: Leases) -> None:
        self._ask = SharedCall(leases.reserve)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._warn_at: dict[str, float] = {}

    def waiting_batches(self) -> list[str]:
        return list(self._lines)

    async def reserve(self, claim: Claim, index: str, waits: Waits, need: Need) -> str | None:
        reservation = Reservation(claim.token, claim.batch.id, index, **need._asdict())
        outcome = await self._ask(reservation)
        if outcome is Outcome.WAIT:
            if need.held:  # In the line, it would keep what its calls leave from those ahead.
                raise NoRoom
            # Near the cap hundreds of jobs wait, and only the first in line need keep asking.
            async with self._lines.setdefault(claim.batch.id, asyncio.Lock()):
                async for _ in async_polls(longest=0.05, sleep=waits.sleep):
                    if (outcome := await self._ask(reservation)) is not Outcome.WAIT:
                        break
        if outcome is Outcome.STALE:
            raise JobDeferred
        if outcome is Outcome.EXHAUSTED:
            raise budget_reached()
        if outcome is Outcome.TEAM_EXHAUSTED:
            raise team_budget_reached(claim.store.team)
        if outcome is not Outcome.GRANTED_LATE:
            return None
        if (now := time.monotonic()) >= self._warn_at.get(claim.store.team, 0):
            self._warn_at[claim.store.team] = now + WARN_AGAIN_SECONDS
            log(logging.WARNING, MOSTLY_SPENT, team=claim.store.team)
        return MOSTLY_SPENT


def budget_reached() -> BatchBlocked:
    return BatchBlocked(
        "budget_reached",
        "The budget is reached: one more call, at the most that it can cost, could pass it. "
        "It needs a higher --budget.",
    )


def team_budget_reached(team: str) -> BatchBlocked:
    return BatchBlocked(
        "team_budget_reached",
        f"The monthly budget of the team {team} is reached: one more call, at the most that it "
        "can cost, could pass it. It goes on by itself next month, or after "
        f"`jobmill teams set {team} --monthly-budget USD`.",
    )


class RequestFiled(JobSignal):
    """The job can go no further until the provider has answered this."""

    def __init__(self, request: Request) -> None:
        self.request = orjson.dumps(request)


class ReplayingModel(JobModel):
    """Applies the ordinary retry policy to the answers so far, and files the next attempt."""

    answers: list[Answer]
    may_file: bool
    """False once the batch has gone back to ordinary calls."""

    async def complete(self, prompt: Prompt) -> str:
        key, attempts = prompt_key(prompt), self._upstream.settings.max_attempts
        terms = Terms(self._upstream.provider.quirks(self.name), prompt)
        # What the worker has learned since mustn't make an earlier rejection look final.
        terms.without, failures = frozenset(), 0
        for answer in (answer for answer in self.answers if answer.key in (key, "")):
            if reply := answer.reply:
                if not terms.after_reply(reply, answer.output_limit):
                    terms.catch_up()
                    left_out = self._upstream.left_out(self.name, prompt, terms.without)
                    self.account.notices.update(left_out)
                    return reply.answer_to(prompt)
            elif answer.may_pass:
                failures += 1
                if failures >= attempts:
                    gave_up = f"{answer.message} Gave up after {attempts} attempts."
                    raise JobFailed(answer.code, gave_up)
                self.account.retries += 1
            elif answer.code == "context_length":
                # Each try takes a round, so only room to think is worth giving up.
                has_room = answer.output_limit > prompt.max_output_tokens
                if not (has_room and terms.after_overflow(ContextOverflow(), answer.output_limit)):
                    raise ContextOverflow
            elif not terms.after_rejection(answer.unsupported, answer.message, answer.output_limit):
                raise JobFailed(answer.code, answer.message)
        if not self.may_file:
            return await super().complete(prompt)
        if self.is_local:
            raise BatchBlocked("no_batch_api", LOCAL_HAS_NONE)
        terms.catch_up()
        raise RequestFiled(Request(prompt, terms.output_limit(), sorted(terms.without)))


class Models:
    def __init__(
        self,
        settings: Settings,
        endpoint: Endpoint,
        leases: Leases,
        kinds_that_fall_back: Set[str],
        most_calls: int,
    ) -> None:
        self.endpoint = endpoint
        self.activity = Activity()
        self._settings = settings
        self.most_calls = most_calls
        self._leases = leases
        self.budget = Budget(leases)
        self._kinds_that_fall_back = kinds_that_fall_back
        self._first = self._upstream(endpoint, endpoint.label)
        self.fallbacks = [self._upstream(each, each.title) for each in resolve_fallbacks(settings)]

    @property
    def price(self) -> Price | None:
        """Of the worker's own model."""
        pricing = self._worker_pricing(self.endpoint.model)
        return pricing.price if pricing else None

    @property
    def concurrency(self) -> int:
        """The setting, or else how many calls it may have in flight just now."""
        shares = [lane.gate.limit for lane in self.busy_lanes() if lane.is_adaptive]
        return min(sum(shares), self.most_calls) or self.endpoint.concurrency

    def pricing_of_batch(self, batch: StoredBatch) -> Pricing | None:
        return self._pricing(batch, self._first, batch.model or "")

    def busy_lanes(self) -> list[Lane]:
        upstreams = self._first, *self.fallbacks
        return [lane for each in upstreams for lane in list(each.lanes.values()) if lane.calls]

    def for_slice(self, claim: Claim) -> Callable[[ClaimedJob, Waits], JobModel]:
        batch = claim.batch
        has_budget = batch.budget_usd is not None or claim.has_team_budget
        fallbacks = self.fallbacks if batch.kind in self._kinds_that_fall_back else []
        pricing = cache(partial(self._pricing, batch))
        shared = self._first, fallbacks, batch.id, batch.model or "", pricing

        def for_job(job: ClaimedJob, waits: Waits) -> JobModel:
            reserve = partial(self.budget.reserve, claim, job.index, waits) if has_budget else None
            if not batch.has_used_batch_api:
                return JobModel(*shared, Account(reserve, batch.model), waits)
            model = ReplayingModel(*shared, Account(reserve, batch.model), waits)
            model.answers = decode_answers(job.answers)
            model.may_file = batch.provider_batch
            return model

        return for_job

    def _upstream(self, endpoint: Endpoint, schedule: str) -> Upstream:
        settings = self._settings
        if endpoint.id != self.endpoint.id:
            settings = settings.model_copy(update=dict.fromkeys(_OF_THE_FIRST_SERVER))
        shared = partial(SharedPace, self._leases.store, self._leases.worker, schedule)
        return Upstream(settings, endpoint, shared, self.activity, self.most_calls)

    def _pricing(self, batch: StoredBatch, upstream: Upstream, model: str) -> Pricing | None:
        """A price that the producer set for the batch's model comes before this worker's."""
        if price := upstream.endpoint.price or (model == batch.model and batch.price):
            return flat_pricing(price)
        if upstream is self._first:
            return self._worker_pricing(model)
        return pricing_of(model, self._settings) if model == batch.model else listed_pricing(model)

    def _worker_pricing(self, model: str) -> Pricing | None:
        return flat_pricing((0, 0)) if self.endpoint.is_local else pricing_of(model, self._settings)
