"""The contract for a source of tickets. Built-in sources and users' alike are a `Source`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from jobmill.errors import InputError
from jobmill.settings import Settings

if TYPE_CHECKING:
    from jobmill.sources.api import Api

MARKER = re.compile(r"jobmill summary ([0-9a-f]{12}), (\d{4}-\d\d-\d\d \d\d:\d\d) UTC")
"""Ends each of our notes, with the version of the conversation and the time."""


@dataclass
class SourceChange:
    """A ticket as a list of changes names it: by its `id`, and maybe with when it was `created`."""

    id: str
    updated: datetime | None = None
    """If it is what it was the last time, the ticket isn't read."""
    created: datetime | None = None
    listed: Any = None
    """What the list said of it, which may spare `read` a request."""


@dataclass
class SourceTicket:
    """A ticket that has been read. It also has its `created`, `updated`, `url`, `requester` and
    `tags`."""

    record: Mapping[str, Any] | Sequence[bytes]
    """As the service's JSON export has it, without jobmill's own notes. Or a thread's mails."""
    _: KW_ONLY
    created: datetime
    updated: datetime
    url: str = ""
    requester: str = ""
    tags: Sequence[str] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    """More facts, such as its status. They are stored unmasked, and never sent to the model."""
    own_notes: Sequence[str] = ()
    """The private notes for which `is_own_note` holds."""
    read_only: str | None = None
    """Why nothing may be written to it, as in "it is closed"."""


class Source:
    """One help desk. A worker makes one for each spell of work, and calls it from many threads.

    It is made as `Source(parts, settings, will_write)`. A method raises `UnavailableError` for what
    may pass, and `InputError` for what won't.
    """

    form: ClassVar[str]
    """Its address, as in "jira://SITE/PROJECT". Each word in capitals is one of the `parts`."""
    parts: ClassVar[Mapping[str, str]] = {}
    """A pattern for each part that is more than letters, digits, hyphens and underscores."""
    credentials: ClassVar[str] = ""
    """What to set, for a message."""
    at_once: ClassVar[int] = 16
    """How many tickets to read at a time."""
    api: "Api"

    def __init__(self, parts: Mapping[str, str], settings: Settings, will_write: bool) -> None:
        """`parts` are those of the address, by their names in lower case."""

    @classmethod
    def is_set_up(cls, settings: Settings) -> bool:
        """Whether this worker has the credentials."""
        return True

    @classmethod
    def has_fixed_host(cls, settings: Settings) -> bool:
        """Whether the credentials go to the service itself, whatever the address says."""
        return False

    def changes(self, since: datetime, memo: dict[str, Any]) -> Iterable[SourceChange]:
        """At least the tickets that have changed since then, in any order.

        What is put in `memo`, as JSON data, is there the next time.
        """
        raise NotImplementedError

    def read(self, change: SourceChange) -> SourceTicket | None:
        """The whole ticket, maybe from its id alone. None if it isn't there, which erases none."""
        raise NotImplementedError

    def deleted(self, since: datetime) -> Iterable[str]:
        """The ids of the tickets that the service says were deleted. They are erased."""
        return ()

    def check_write(self, what: str) -> None:
        """Raise `InputError` if a "note" couldn't be private, or if "tags" can't be added."""
        if not self.can_write(what):
            raise InputError(f"{self.form} can't be written to. Drop --write-back {what}.")

    @classmethod
    def can_write(cls, what: str) -> bool:
        return getattr(cls, f"add_{what}") is not getattr(Source, f"add_{what}")

    def add_note(self, id: str, ticket: SourceTicket, lines: Sequence[str]) -> None:
        """Add one private note. Never try twice: the caller first looks whether it has arrived."""
        raise NotImplementedError

    def add_tags(self, id: str, ticket: SourceTicket, tags: Sequence[str]) -> None:
        """Add these to the ticket's tags. Like `add_note` and `deleted`, it is optional."""
        raise NotImplementedError

    def close(self) -> None:
        if hasattr(self, "api"):
            self.api.close()

    def connect(self, url: str, settings: Settings, **options: Any) -> None:
        """Set `api`, which paces and retries requests, and sends them nowhere but below `url`."""
        from jobmill.sources.api import Api

        self.api = Api(url, settings, **options)

    @staticmethod
    def is_own_note(text: str) -> bool:
        """`read` must move each such private note from the record to `own_notes`."""
        return MARKER.search(text) is not None

    @classmethod
    def parts_of(cls, address: str) -> dict[str, str]:
        def part(word: re.Match[str]) -> str:
            name = word[0].lower()
            return f"(?P<{name}>{cls.parts.get(name, '[A-Za-z0-9_-]+')})"

        if not (found := re.fullmatch(re.sub("[A-Z]+", part, re.escape(cls.form)), address)):
            # The address isn't repeated, as it may hold a password.
            secrets = f" Its credentials go in {cls.credentials}." * bool(cls.credentials)
            raise InputError(f"Write this source's address as {cls.form}.{secrets}")
        return found.groupdict()
