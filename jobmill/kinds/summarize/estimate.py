"""What summarizing some tickets would take, worked out with no key, worker or call."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from jobmill.kinds.summarize.encoder import TicketEncoder
from jobmill.kinds.summarize.prompt import likely_tokens, summary_prompt
from jobmill.llm.batch_rows import require_batch_api
from jobmill.llm.concurrency import first_limit, unhindered
from jobmill.llm.endpoint import (
    HUGGING_FACE_MODEL,
    OPENAI_MODEL,
    OPENAI_URL,
    Endpoint,
    is_azure,
    resolve_endpoint,
)
from jobmill.llm.prices import Price, Pricing, embedding_pricing, flat_pricing, price_of, pricing_of
from jobmill.llm.tokens import Tokens, estimate_tokens, likely_input_tokens, most_input_tokens
from jobmill.schemas.records import NANOS_PER_USD
from jobmill.schemas.tickets import Ticket
from jobmill.settings import Settings
from jobmill.store.jobs.batches import decode_input
from jobmill.store.jobs.records import PAGE

# Assumptions: nothing short of a call could measure them.
HOSTED_CALL_SECONDS = 2
LOCAL_CALL_SECONDS = 18
WORKER_CALLS_A_SECOND = 1000
PROVIDER_BATCH_SECONDS = 86_400
SHORTEST_SUMMARY, LONGEST_SUMMARY = 30, 90  # Tokens.

_COUNTS = "tickets", "calls", "cached", "repeated", "empty", "unreadable"

FindCached = Callable[[Sequence[str]], Sequence[bool]]
"""Which of these jobs' digests the cache has a result for."""


@dataclass
class Estimate:
    model: str
    is_local: bool
    price: Price | None
    """What this run would pay: halved for a provider batch, and None if unknown."""
    concurrency: int
    tickets: int = 0
    calls: int = 0
    cached: int | None = None
    """None if the cache wasn't read."""
    repeated: int = 0
    empty: int = 0
    unreadable: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    most_cost_usd: float | None = None
    """What a budget would reserve for one call a ticket."""
    hosted_cost_usd: float | None = None
    """For the local model only: what OpenAI's default model would cost instead."""
    seconds: float = 0
    limited_by: str = ""
    """`concurrency`, `rpm`, `tpm` or `provider_batch`."""
    example: list[dict[str, str]] | None = None
    """The messages of the first call."""
    embedding_tokens: int = 0
    """For a model at the provider. Their cost is part of `cost_usd`."""

    def add_embeddings(self, model: str, tokens_a_ticket: int, settings: Settings) -> None:
        self.embedding_tokens = tokens_a_ticket * (self.calls + (self.cached or 0))
        pricing, _ = embedding_pricing(model, price_of(self.model, settings))
        cost = _cost_usd(pricing, self.embedding_tokens, 0)
        self.cost_usd = None if self.cost_usd is None or cost is None else self.cost_usd + cost


def estimate(
    tickets: Iterable[Ticket],
    request: TicketEncoder,
    settings: Settings,
    find_cached: FindCached | None = None,
    scale: float = 1,
) -> Estimate:
    """Each of the tickets stands for `scale` of them."""
    model, is_local, concurrency = likely_model(request, settings)
    pricing = flat_pricing((0, 0)) if is_local else pricing_of(model, settings)
    pricing = pricing.halved() if pricing and request.provider_batch else pricing
    price = pricing.price if pricing else None
    found, options = Estimate(model, is_local, price, concurrency), request.options
    frames = {
        chat: summary_prompt(Ticket("", conversation=chat), options, local=is_local)
        for chat in (False, True)
    }
    likely = {chat: likely_input_tokens(frame) for chat, frame in frames.items()}
    most = {chat: most_input_tokens(frame) for chat, frame in frames.items()}
    seen: set[int] = set()
    shares_calls, most_input = settings.cache_days and not request.fresh, 0
    find_cached = find_cached if shares_calls else None
    found.cached = 0 if find_cached else None

    def as_sent(ticket: Ticket) -> Ticket:
        text = request.text_of(ticket)
        return ticket if text is ticket.text else replace(ticket, text=text)

    masked = replace(request, redact=False)  # Once is enough, and it is most of the time.
    for ticket, is_cached in _looked_up(map(as_sent, tickets), masked, find_cached):
        found.tickets += 1
        text, chat = ticket.text, ticket.conversation
        if ticket.problem:
            found.unreadable += 1
        elif not text or text.isspace():
            found.empty += 1
        elif is_cached:
            found.cached = (found.cached or 0) + 1
        elif (mark := hash((text, chat))) in seen:
            found.repeated += 1
        else:
            if shares_calls:
                seen.add(mark)
            tokens = estimate_tokens(text)
            found.calls += 1
            found.input_tokens += likely[chat] + tokens
            found.output_tokens += min(SHORTEST_SUMMARY + tokens // 4, LONGEST_SUMMARY)
            most_input += most[chat] + len(text.encode(errors="replace"))
            if found.example is None:
                found.example = summary_prompt(ticket, options, local=is_local).messages
    for name in (*_COUNTS, "input_tokens", "output_tokens"):
        if count := getattr(found, name):
            setattr(found, name, round(count * scale))
    most_input = round(most_input * scale)
    found.output_tokens += found.calls * likely_tokens(options.extraction)
    most_output = found.calls * frames[False].max_output_tokens
    if is_local:
        examples = likely[False] - likely_input_tokens(
            summary_prompt(Ticket(""), options, local=False)
        )
        tokens = found.input_tokens - examples * found.calls
        hosted = pricing_of(OPENAI_MODEL, settings)
        found.hosted_cost_usd = _cost_usd(hosted, tokens, found.output_tokens)
    found.cost_usd = _cost_usd(pricing, found.input_tokens, found.output_tokens)
    found.most_cost_usd = (
        pricing.base.most(most_input, most_output) / NANOS_PER_USD if pricing else None
    )
    found.seconds, found.limited_by = _duration(found, most_output, request, settings)
    return found


def _looked_up(
    tickets: Iterable[Ticket], request: TicketEncoder, find_cached: FindCached | None
) -> Iterator[tuple[Ticket, bool]]:
    rest = iter(tickets)
    if find_cached is None:
        yield from ((ticket, False) for ticket in rest)
        return
    while page := list(islice(rest, PAGE)):
        digests = [decode_input(request.encode(ticket, 1))[2] for ticket in page]
        yield from zip(page, find_cached(digests), strict=True)


def _cost_usd(pricing: Pricing | None, input_tokens: int, output_tokens: int) -> float | None:
    tokens = Tokens(input_tokens, output_tokens)
    return pricing.base.cost(tokens) / NANOS_PER_USD if pricing else None


def likely_model(request: TicketEncoder, settings: Settings) -> tuple[str, bool, int]:
    """Any sign of a hosted model will do, since its key may be with the workers or yet to come."""
    signs = (
        settings.provider,
        settings.openai_api_key,
        settings.openai_base_url,
        settings.model_name,
        settings.redis_url,
        request.provider_batch,
    )
    if settings.provider == "local" or not any(signs):
        endpoint = resolve_endpoint(settings)
        if request.provider_batch:
            require_batch_api(endpoint)
        return endpoint.model, True, endpoint.concurrency
    default = HUGGING_FACE_MODEL if settings.provider == "huggingface" else OPENAI_MODEL
    return settings.model_name or default, False, settings.concurrency or Endpoint.concurrency


def _duration(
    found: Estimate, most_output: int, request: TicketEncoder, settings: Settings
) -> tuple[float, str]:
    if request.provider_batch:
        return PROVIDER_BATCH_SECONDS if found.calls else 0, "provider_batch"
    if found.is_local:
        return found.calls * LOCAL_CALL_SECONDS, "concurrency"
    counts_limit = is_azure(settings.openai_base_url or "")
    tokens = found.input_tokens + (most_output if counts_limit else found.output_tokens)
    if settings.concurrency:
        seconds: float = math.ceil(found.calls / found.concurrency) * HOSTED_CALL_SECONDS
    else:
        first, most = first_limit(settings.openai_base_url or OPENAI_URL), WORKER_CALLS_A_SECOND
        seconds, found.concurrency = unhindered(
            found.calls, HOSTED_CALL_SECONDS, first, most * HOSTED_CALL_SECONDS
        )
    return max(
        (seconds, "concurrency"),
        (60 * found.calls / (settings.rpm or math.inf), "rpm"),
        (60 * tokens / (settings.tpm or math.inf), "tpm"),
        key=lambda limit: limit[0],
    )
