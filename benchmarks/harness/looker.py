"""Two agents with a tool that takes no time."""

from smolagents import tool

from jobmill import Agent


@tool
def look_up(number: int) -> dict:
    """Look an order up.

    Args:
        number: The order's number.
    """
    return {"number": number, "item": "Electric kettle", "amount": 39.0}


LOOKER = Agent("looker", "Look the orders up.", tools=[look_up])
READER = Agent("reader", "Look the orders up.", tools=[look_up], read_only=["look_up"])
