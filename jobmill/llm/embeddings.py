"""Embeddings from the provider, paid for like any other call."""

import asyncio
import itertools
from array import array
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any

from jobmill.errors import BatchBlocked, JobDeferred, JobFailed
from jobmill.llm.account import Account
from jobmill.llm.chat import Prompt
from jobmill.llm.connection import Connection, Route
from jobmill.llm.endpoint import Endpoint
from jobmill.llm.failures import Throttled, Transient, classify
from jobmill.llm.prices import Pricing
from jobmill.llm.tokens import Tokens
from jobmill.llm.waits import Waits
from jobmill.waiting import LONGEST_BACKOFF_SECONDS, backoff

MOST_TEXTS_A_CALL = 96
ATTEMPTS = 7
FIRST_BACKOFF_SECONDS = 0.5

# Servers cap a call's texts, tokens or bytes, and each has its own status and words for that.
_MAY_BE_TOO_MANY = (400, 413, 422)

Vector = Sequence[float]


@dataclass
class Embeddings:
    """One job's, by one model."""

    endpoint: Endpoint
    model: str
    pricing: Pricing | None
    account: Account
    waits: Waits

    async def of(self, texts: Sequence[str]) -> AsyncGenerator[list[Vector], None]:
        """Each call's vectors, in the texts' order. Raises `BatchBlocked`."""
        endpoint, done, size = self.endpoint, 0, MOST_TEXTS_A_CALL
        if endpoint.is_local:
            raise self._blocked("the workers have no provider")
        connection = Connection(endpoint, Route.to(endpoint.base_url, endpoint.api_key))
        try:
            while part := list(texts[done : done + size]):
                if vectors := await self._call(connection, part):
                    yield vectors
                    done += len(part)
                else:
                    size = len(part) // 2
        finally:
            await connection.close()

    async def _call(self, connection: Connection, texts: list[str]) -> list[Vector] | None:
        """None if fewer texts might be taken."""
        prompt, attempts = Prompt([{"content": text} for text in texts]), itertools.count(1)
        while not self.waits.is_halted:
            try:
                return await self._attempt(connection, texts, prompt)
            except (Transient, Throttled) as failure:
                if (attempt := next(attempts)) == ATTEMPTS:
                    cause = failure.label if isinstance(failure, Transient) else "HTTP 429"
                    raise self._blocked(cause) from None
                asked = min(failure.retry_after, 2 * LONGEST_BACKOFF_SECONDS)
                await self.waits.sleep(max(asked, backoff(attempt, FIRST_BACKOFF_SECONDS)))
        raise JobDeferred

    async def _attempt(
        self, connection: Connection, texts: list[str], prompt: Prompt
    ) -> list[Vector] | None:
        account, asked, cost = self.account, (self.model, self.pricing, prompt), None
        most = await account.budget.hold(*asked, 0) if account.budget else 0
        try:
            if answer := await self._send(connection, texts, prompt):
                cost = account.charge(*asked, answer[1])
            return answer[0] if answer else None
        except (asyncio.CancelledError, Transient, Throttled) as failure:
            if isinstance(failure, asyncio.CancelledError) or failure.is_lost:
                account.charge_lost(*asked, 0)
            raise
        finally:
            if account.budget:
                await account.budget.release(most, cost)

    async def _send(
        self, connection: Connection, texts: list[str], prompt: Prompt
    ) -> tuple[list[Vector], Tokens] | None:
        body = {"model": self.model, "input": texts, "encoding_format": "float"}
        status, headers, reply = await connection.post("/embeddings", body)
        if status != 200:
            failure = classify(status, reply, headers, connection.route.secrets)
            is_spent = isinstance(failure, BatchBlocked) and failure.code == "quota_exhausted"
            if is_spent or isinstance(failure, Transient | Throttled):
                raise failure
            if isinstance(failure, JobFailed) and status in _MAY_BE_TOO_MANY and len(texts) > 1:
                return None
            raise self._blocked(f"HTTP {status}")
        try:
            vectors, usage = _in_order(reply["data"], len(texts)), reply.get("usage") or {}
            tokens = int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)
        except (AttributeError, LookupError, TypeError, ValueError):
            self.account.charge_lost(self.model, self.pricing, prompt, 0)
            raise self._blocked("its reply was malformed") from None
        return vectors, Tokens(tokens)

    def _blocked(self, cause: str) -> BatchBlocked:
        return BatchBlocked(
            "embedding_model",
            f"{self.endpoint.label} gave no embeddings by {self.model} ({cause}). Check the "
            "workers' provider and JOBMILL_EMBEDDING_MODEL. A series keeps the model that it began "
            "with.",
        )


def _in_order(items: list[dict[str, Any]], count: int) -> list[Vector]:
    """Gemini leaves out an index of 0. Some servers give no index, or 0 for all, and keep order."""
    indexes = [item.get("index") or 0 for item in items]
    by_index = dict(zip(indexes if any(indexes) else range(count), items, strict=True))
    # A list of floats would take eight times the memory.
    return [array("f", by_index[index]["embedding"]) for index in range(count)]
