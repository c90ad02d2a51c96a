"""A source's address, and what is stored while its tickets are read and answered."""

import hashlib
import re
from collections.abc import Collection
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from jobmill.schemas.callers import DEFAULT_TEAM

ADDRESS = r"^[a-z][a-z0-9]{1,30}://[^\x00-\x1f]{1,500}$"
SOURCE_ID = "source_id"
"""The key of a job's metadata that names its ticket among those of every source."""
FIRST_DAYS = 30
ANY_ADDRESS = "*"
"""In JOBMILL_SOURCES, alone or after a scheme. It never holds for a request or another team."""

WriteBack = Literal["note", "tags"]


def is_source(given: object) -> bool:
    return isinstance(given, str) and re.fullmatch(ADDRESS, given) is not None


def scheme_of(address: str) -> str:
    return address.partition("://")[0]


def has_password(address: str) -> bool:
    return re.search("://[^/]*:[^/]*@", address) is not None


def addresses_of(team: str, listed: Collection[str]) -> list[str]:
    """Those that the entries of JOBMILL_SOURCES name for this team."""
    start = "" if team == DEFAULT_TEAM else f"{team}/"
    own = (entry.removeprefix(start) for entry in listed if entry.startswith(start))
    return [it for it in own if is_source(it) and not it.endswith(f"://{ANY_ADDRESS}")]


def may_use(listed: Collection[str], team: str, address: str, *, is_trusted: bool) -> bool:
    """Whoever reaches Redis with no token `is_trusted`."""
    patterns = ANY_ADDRESS, f"{scheme_of(address)}://{ANY_ADDRESS}"
    may_use_any = is_trusted and team == DEFAULT_TEAM and any(it in listed for it in patterns)
    return may_use_any or address in addresses_of(team, listed)


class Feed(BaseModel):
    """One way of reading a source. Each has its own place in the source's changes."""

    address: str
    since: date | None = None
    reading: dict[str, Any] = {}
    """The `ReadOptions` that aren't the default."""
    redact: bool = False
    writes: tuple[WriteBack, ...] = ()
    tag_fields: tuple[str, ...] = ()
    purpose: str = ""
    """A digest of whatever else tells one request from another."""
    counts: bool = False
    """Its tickets are counted by the day they were opened, so one opened earlier is left out."""
    keeps_place: bool = True
    sample: int | None = None
    """Only count what has changed, and read this many."""

    @property
    def name(self) -> str:
        """A run without `since` goes on from the place of one that had it."""
        apart = {"since"} if self.keeps_place else None
        asked = self.model_dump_json(exclude_defaults=True, exclude=apart)
        return hashlib.sha256(asked.encode()).hexdigest()[:24]


class Place(BaseModel):
    """How far a feed has read."""

    floor: datetime
    since: datetime
    memo: dict[str, Any] = {}
    """The source's own."""
    newest: list[tuple[datetime, str]] = []
    """The tickets that were opened last, and when."""


class Seen(BaseModel):
    stamp: str = ""
    """When the ticket was last changed. Empty if it may have changed again within that second."""
    version: str = ""
    """A hash of its text."""
    is_erased: bool = False


class Owed(Seen):
    """A ticket that has been read, and has no result yet."""

    id: str
    text: str
    conversation: bool
    problem: str | None
    metadata: dict[str, Any]
    columns: dict[str, Any]
    pull: int = 0
    """Counts the feed's pulls. A batch has every ticket of its own pull and of earlier ones."""
    is_repeat: bool = False
    failures: int = 0


class Write(BaseModel):
    """What is still to be written to one ticket."""

    version: str
    metadata: dict[str, Any]
    lines: list[str]
    tags: list[str]
    until: float
    failures: int = 0
    due: float = 0
    held_for: str | None = None
    """Why it waits for longer than a command would."""


class Pulled(BaseModel):
    """How a pull ended."""

    pull: int = 0
    at: datetime | None = None
    changed: int = 0
    """For a sample, how many tickets it is taken from."""
    notices: list[str] = []
    problem: str | None = None
    may_pass: bool = False
    """Whether trying again later may be all that the problem needs."""
