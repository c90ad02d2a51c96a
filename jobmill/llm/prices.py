"""What a model's tokens cost."""

from functools import cache

from jobmill.settings import Settings

Price = tuple[float, float]
"""Dollars for a million input tokens and for a million output tokens."""


def price_of(model: str, settings: Settings) -> Price | None:
    """From the settings, else by name from the table that genai-prices bundles."""
    if settings.price_input is not None and settings.price_output is not None:
        return settings.price_input, settings.price_output
    return _listed_price(model)


def half_price(price: Price | None) -> Price | None:
    """What the Batch API charges."""
    return price and (price[0] / 2, price[1] / 2)


def cost_nanos(price: Price, input_tokens: int, output_tokens: int) -> int:
    """In billionths of a dollar."""
    return round((input_tokens * price[0] + output_tokens * price[1]) * 1000)


@cache
def _listed_price(model: str) -> Price | None:
    from genai_prices import Usage, calc_price

    try:
        listed = calc_price(Usage(input_tokens=1000, output_tokens=1000), model)
    except LookupError:
        return None
    return float(listed.input_price * 1000), float(listed.output_price * 1000)
