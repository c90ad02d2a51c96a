"""What a model's tokens cost."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jobmill.errors import InputError
from jobmill.settings import Settings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Price = tuple[float, float]
"""Dollars for a million input tokens and for a million output tokens."""


def price_of(model: str, settings: Settings) -> Price | None:
    """From the settings, else by name from the table that genai-prices bundles."""
    return price_setting(settings) or _listed_price(model.lower())


def price_setting(settings: Settings) -> Price | None:
    read, written = settings.price_input, settings.price_output
    if read is None and written is None:
        return None
    if read is None or written is None:
        missing = "JOBMILL_PRICE_INPUT" if read is None else "JOBMILL_PRICE_OUTPUT"
        raise InputError(
            f"Only half of a price is set. Set {missing} too, in dollars per million tokens."
        )
    return read, written


def half_price(price: Price | None) -> Price | None:
    """What the Batch API charges."""
    return price and (price[0] / 2, price[1] / 2)


def cost_nanos(price: Price, input_tokens: int, output_tokens: int) -> int:
    """In billionths of a dollar."""
    return round((input_tokens * price[0] + output_tokens * price[1]) * 1000)


@lru_cache(maxsize=256)
def _listed_price(name: str) -> Price | None:
    """Where prices differ by host or by the hour, the highest, so that a budget still holds."""
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    listed = [model.get_prices(hour) for model in _listings(name) for hour in hours]
    read = max((_dollars(price.input_mtok) for price in listed), default=0)
    written = max((_dollars(price.output_mtok) for price in listed), default=0)
    # A listing with no price is a free tier or a gap, and says nothing of what others charge.
    return (read, written) if read and written else None


def _listings(name: str) -> list["ModelInfo"]:
    """Its maker's listing and every host's, else those of what follows a router's prefix."""
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    found = [model for host in table.providers for model in host.models if model.id.lower() == name]
    with suppress(LookupError):
        found.append(table.find_provider_model(name, None, None, None)[1])
    return found or (_listings(name.partition("/")[2]) if "/" in name else [])


def _dollars(price: Any) -> float:
    """Of a tiered price, the base: the other tiers are for calls of 32,000 tokens and more."""
    return float(getattr(price, "base", price) or 0)
