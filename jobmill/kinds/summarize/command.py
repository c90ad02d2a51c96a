"""`jobmill summarize`, and what its `--dry-run` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from jobmill.cli.adapter import out_option, takes
from jobmill.cli.results import keep_columns_option, run_rows
from jobmill.cli.terminal import dollars, plural, say, show, show_json
from jobmill.errors import InputError
from jobmill.kinds.summarize import estimate as estimating
from jobmill.kinds.summarize.estimate import Estimate
from jobmill.kinds.summarize.operations import Preview, PreviewSummaries, SummarizeMany
from jobmill.llm.endpoint import OPENAI_MODEL
from jobmill.producers.backend import Backend
from jobmill.settings import Settings

SHOWN_CHARACTERS = 3000
SET_A_PRICE = "Set JOBMILL_PRICE_INPUT and JOBMILL_PRICE_OUTPUT, in dollars per million tokens."

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Estimate tokens, cost and time, and make no call."
)


@takes(SummarizeMany)
@out_option
@keep_columns_option
@dry_run_option
def summarize(
    backend: Backend,
    request: SummarizeMany,
    out: Path | None,
    keep_columns: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    if dry_run:
        preview = PreviewSummaries.model_construct(**dict(request)).perform(backend)
        show_preview(preview, request, backend.settings, as_json)
    else:
        run_rows(backend, request, request.tickets, out, keep_columns, as_json)


def show_preview(
    preview: Preview, request: SummarizeMany, settings: Settings, as_json: bool, **more: object
) -> None:
    """`more` goes into the JSON."""
    for notice in preview.notices:
        say(notice)
    if preview.problem or not (found := preview.estimate):
        raise InputError(preview.problem)
    if preview.providers or request.model:
        settings = settings.model_copy(update={"model_name": found.model})
    if as_json:
        show_json({"estimate": True, **asdict(found), **more}, indent=2)
        return
    if found.example:
        show("The first ticket, as the model would see it:")
        for message in found.example[0], found.example[-1]:
            show(_quoted(message), multiline=True)
        show()
    show(f"Tickets: {_count(found)}")
    show(f"Model:   {found.model}{' on this machine' if found.is_local else ''}")
    embedded = f", and {found.embedding_tokens:,} to embed" if found.embedding_tokens else ""
    show(f"Tokens:  about {found.input_tokens:,} in and {found.output_tokens:,} out{embedded}")
    show(f"Cost:    {_cost(found, request)}")
    show(f"Time:    {_time(found)}")
    show()
    for note in _notes(found, request, settings):
        show(note)


def _quoted(message: dict[str, str]) -> str:
    """Indented, so that no line of a ticket can pass for one of the estimate."""
    text = message["content"]
    if (hidden := len(text) - SHOWN_CHARACTERS) > 0:
        text = f"{text[:SHOWN_CHARACTERS]}\n[and {plural(hidden, 'more character')}]"
    return f"  [{message['role']}]\n  | " + text.replace("\n", "\n  | ")


def _count(found: Estimate) -> str:
    free = {
        "cached": found.cached,
        "repeated": found.repeated,
        "without text": found.empty,
        "unreadable": found.unreadable,
    }
    parts = ", ".join(f"{count:,} {name}" for name, count in free.items() if count)
    return f"{found.tickets:,}, in {plural(found.calls, 'call')}" + (parts and f" ({parts})")


def _cost(found: Estimate, request: SummarizeMany) -> str:
    if found.is_local:
        return "nothing"
    if found.price is None:
        return f"unknown, as this model has no listed price. {SET_A_PRICE}"
    read, written = found.price
    halved = " (half price)" if request.provider_batch else ""
    return (
        f"about {dollars(found.cost_usd)}, at ${read:g} in and ${written:g} out per million "
        f"tokens{halved}"
    )


def _time(found: Estimate) -> str:
    if not found.calls:
        return "none for the model, which has nothing to read"
    if found.limited_by == "provider_batch":
        return "up to 24 hours, and as long again for rows that need another try"
    if found.is_local:
        basis = f"if a call takes {estimating.LOCAL_CALL_SECONDS} s"
    elif found.limited_by == "concurrency":
        basis = (
            f"on one worker with up to {found.concurrency:,} calls in flight, if each takes "
            f"{estimating.HOSTED_CALL_SECONDS} s and no rate limit is met"
        )
    else:
        basis = f"at the limit of JOBMILL_{found.limited_by.upper()}"
    units = ("day", 86_400), ("hour", 3600), ("minute", 60)
    name, size = next((unit for unit in units if found.seconds >= 2 * unit[1]), ("second", 1))
    return f"about {plural(round(found.seconds / size), name)}, {basis}"


def hosted_instead(found: Estimate) -> str:
    cost = dollars(found.hosted_cost_usd)
    return f"With OPENAI_API_KEY set, {OPENAI_MODEL} would do it for about {cost}."


def _notes(found: Estimate, request: SummarizeMany, settings: Settings) -> Iterator[str]:
    yield "These are estimates. No call was made."
    if found.is_local:
        if found.calls:
            yield hosted_instead(found)
        return
    yield "Reasoning and second tries raise them."
    if found.limited_by == "concurrency" and not (settings.rpm or settings.tpm):
        yield "For the time under your provider's limits, set JOBMILL_RPM and JOBMILL_TPM."
    if found.cached is None and settings.redis_url and not request.fresh:
        yield "The cache wasn't read, and any summaries in it lower them."
    has_provider = settings.provider or settings.openai_api_key or settings.openai_base_url
    if settings.redis_url and not settings.model_name:
        yield "The workers choose the model. If theirs is another, set MODEL_NAME."
    elif not (settings.redis_url or has_provider):
        yield "A real run on this model needs OPENAI_API_KEY or OPENAI_BASE_URL."
    if request.budget is None:
        return
    if found.cost_usd is None or found.most_cost_usd is None:
        yield "A real run would refuse --budget, since the price is unknown."
    elif found.cost_usd > request.budget:
        share = request.budget / found.cost_usd
        yield f"A budget of {dollars(request.budget)} would pause it at about {share:.0%}."
    elif request.provider_batch and found.most_cost_usd > request.budget:
        yield (
            "The budget is held at the most that each row can cost, so below "
            f"{dollars(found.most_cost_usd)} the tickets go in several rounds."
        )
