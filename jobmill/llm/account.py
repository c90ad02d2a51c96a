"""What one job's calls have cost, and its share of its batch's and its team's budgets."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from jobmill.errors import BatchBlocked
from jobmill.llm.chat import Prompt
from jobmill.llm.prices import Pricing
from jobmill.llm.tokens import LIKELY_OUTPUT_TOKENS, Tokens, likely_input_tokens, most_input_tokens

# What a budget allows for, as a multiple of an estimated cost and of an overrun call's cost.
MARGIN = 1.5


class Need(NamedTuple):
    """What a job asks of its budget, in place of what it held. In billionths of a dollar."""

    spent: int
    held: list[int]
    """The most that each of its calls in flight can cost."""
    most: int
    """That its next call can cost."""
    overrun: int
    """What to add to the most of every call, since one has cost more."""
    kept: int
    """How many of its calls have cost no more than their most."""


class NoRoom(Exception):
    """The budget is held by calls in flight, and some of them are the job's own."""


Reserve = Callable[[Need], Awaitable[str | None]]
"""Returns once the budget has room, with any notice, or raises `NoRoom`."""


class Account:
    def __init__(self, reserve: Reserve | None = None, model: str | None = None) -> None:
        """`model` is the batch's. The usage of any other is also counted apart."""
        self.calls = self.replies = self.retries = 0
        self.input_tokens = self.output_tokens = self.cost_nanos = 0
        self.unsure_nanos = 0
        """What may have been billed beyond the cost. Only a budget counts it."""
        self.is_priced = True
        self.notices: set[str] = set()
        """What the user should hear of how the job was answered."""
        self.budget = Allowance(self, reserve) if reserve else None
        self._model = model
        self._by_model: Counter[str] | None = None

    def usage(self) -> dict[str, int]:
        """As the batch counts it."""
        if not self.replies:
            return {}
        usage = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        if self.unsure_nanos:
            usage["unsure_nanos"] = self.unsure_nanos
        if self._by_model:
            usage |= self._by_model
        return usage | ({"cost_nanos": self.cost_nanos} if self.is_priced else {"unpriced": 1})

    def charge(self, model: str, pricing: Pricing | None, prompt: Prompt, tokens: Tokens) -> int:
        """Estimates what the provider left out. Returns the cost."""
        if not tokens.input_tokens:
            tokens.input_tokens, tokens.is_estimated = likely_input_tokens(prompt), True
        cost = self._add(model, pricing, tokens)
        if tokens.is_estimated:
            self.unsure_nanos += round(cost * (MARGIN - 1))
            self.notices.add("The provider reported no tokens, so their number is an estimate")
        return cost

    def charge_lost(
        self, model: str, pricing: Pricing | None, prompt: Prompt, output_limit: int
    ) -> None:
        """The provider may well have billed a call whose reply didn't arrive."""
        likely = Tokens(likely_input_tokens(prompt), min(output_limit, LIKELY_OUTPUT_TOKENS))
        cost = self._add(model, pricing, likely)
        if pricing:
            self.unsure_nanos += pricing.most(most_input_tokens(prompt), output_limit) - cost
        self.notices.add("A reply was lost, and its likely tokens are counted")

    def _add(self, model: str, pricing: Pricing | None, tokens: Tokens) -> int:
        cost = pricing.cost(tokens) if pricing else 0
        self.replies += 1
        self.input_tokens += tokens.input_tokens
        self.output_tokens += tokens.output_tokens
        self.cost_nanos += cost
        self.is_priced &= pricing is not None
        if self._model and model != self._model:
            used = {"input_tokens": tokens.input_tokens, "output_tokens": tokens.output_tokens}
            used |= {"cost_nanos": cost} if pricing else {"unpriced": 1}
            self._by_model = self._by_model or Counter()
            self._by_model.update({f"by_model:{name}:{model}": n for name, n in used.items()})
        return cost


class Allowance:
    """A job's share of the budget: all that it has spent, and the most of each call in flight.

    A request replaces the job's share, so only one is under way at a time. The calls themselves
    run side by side.
    """

    def __init__(self, account: Account, reserve: Reserve) -> None:
        self._account = account
        self._reserve = reserve
        self._held: list[int] = []
        self._overrun = self._kept = 0
        self._line = asyncio.Lock()
        self._asking = asyncio.Lock()
        self._call_ended = asyncio.Event()

    async def hold(
        self, model: str, pricing: Pricing | None, prompt: Prompt, output_limit: int
    ) -> int:
        """Wait for room for a call. Returns the most that it can cost, which `release` needs."""
        if pricing is None:
            raise unknown_price(model)
        most = pricing.most(most_input_tokens(prompt), output_limit)
        async with self._line:
            while True:
                self._call_ended.clear()
                with suppress(NoRoom):
                    await self._ask(most)
                    return most
                await self._call_ended.wait()

    async def release(self, most: int, cost: int | None) -> None:
        """Once the call is charged. The budget hears of that with the next request or the commit,
        but of an overrun at once. `cost` is None if the provider didn't name one."""
        if most:
            self._held.remove(most)
        self._call_ended.set()
        if cost is not None and cost <= most:
            self._kept += 1
        elif cost:
            self._account.notices.add(
                "A call cost more than its limits allow, so the budget holds more"
            )
            self._overrun = max(self._overrun, round(cost * MARGIN) - most)
            await self._ask(0)

    async def _ask(self, most: int) -> None:
        async with self._asking:
            spent = self._account.cost_nanos + self._account.unsure_nanos
            need = Need(spent, list(self._held), most, self._overrun, self._kept)
            if notice := await self._reserve(need):
                self._account.notices.add(notice)
            if most:
                self._held.append(most)


def unknown_price(model: str | None) -> BatchBlocked:
    return BatchBlocked(
        "unknown_price",
        f"The batch or its team has a budget, but the price of {model} is unknown. "
        "Set JOBMILL_PRICE_INPUT and JOBMILL_PRICE_OUTPUT.",
    )
