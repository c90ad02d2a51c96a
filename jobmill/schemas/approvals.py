"""A tool call that waits for a person, and what was decided."""

from datetime import datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict

from jobmill.schemas import descriptions

MAX_REASON_CHARACTERS = 2000

Cause = Literal["needs_approval", "in_doubt", "failed_before", "similar_call"]
ApprovalStatus = Literal["pending", "approved", "denied", "expired", "cancelled"]


class Approval(BaseModel):
    """A tool call that runs, with exactly these arguments, only if a person approves."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=descriptions.are_read)

    id: str
    tool: str
    arguments: dict[str, Any]
    cause: Cause
    message: str
    """The cause in words."""
    status: ApprovalStatus
    job_id: str
    kind: str
    agent: str
    session: str | None
    metadata: dict[str, Any]
    requested_at: datetime
    expires_at: datetime
    """When it is denied, if nobody has decided."""
    decided_at: datetime | None = None
    decided_by: str | None = None
    reason: str | None = None
    """The decider's words. The model is shown those of a denial."""
    format_version: int

    @property
    def call(self) -> str:
        return spell_call(self.tool, self.arguments)


def spell_call(tool: str, arguments: object) -> str:
    """For people to read. JSON quotes each value, so none can pass for another argument."""
    return f"{tool}({orjson.dumps(arguments).decode()})"
