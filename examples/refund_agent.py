"""An agent that decides refund requests by looking orders up in orders.csv.

export JOBMILL_PLUGINS=examples/refund_agent.py
jobmill run --session customer-17 --agent refunds "2026-03-15: Please refund order A-1001."
"""

import csv
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from smolagents import tool

from jobmill import Agent

ORDERS = Path(__file__).with_name("orders.csv")


@tool
def find_order(order_id: str) -> dict:
    """Look an order up. Gives its item, amount and refund_until, the last day for a refund.

    Args:
        order_id: The order's id, such as A-1001.
    """
    # The model chose this argument, so it is only compared: never made into a path or a query.
    with ORDERS.open(encoding="utf-8", newline="") as file:
        for order in csv.DictReader(file):
            if order["order_id"] == order_id.strip().upper():
                window = timedelta(days=int(order["refundable_days"]))
                return {
                    "item": order["item"],
                    "amount": float(order["amount"]),
                    "refund_until": str(date.fromisoformat(order["delivered_on"]) + window),
                }
    raise LookupError(f"There is no order {order_id}.")


class Decision(BaseModel):
    decision: Literal["refund", "decline", "ask_a_person"]
    amount: float = Field(ge=0)
    reason: str


refunds = Agent(
    "refunds",
    "Decide the customer's refund request. Look the order up, and refund its amount if the "
    "request is dated no later than refund_until. Keep the ids of refunded orders under "
    "'refunded' in the saved state, and never refund one twice. If the order or the date is "
    "unknown, ask a person.",
    tools=[find_order],
    output_schema=Decision,
    max_steps=4,
)
