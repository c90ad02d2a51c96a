"""What a session holds."""

from dataclasses import dataclass


@dataclass(slots=True)
class SessionWrite:
    """A turn's change to its session, committed with the turn's result or not at all."""

    fields: dict[str, str]
    """Set in the session's hash."""
    turn: str
    """One JSON object, appended to the session's history."""
