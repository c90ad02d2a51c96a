"""The contract for a kind of job. Built-in kinds and users' kinds alike are a `Kind`.

Whatever a kind gives as the text "module:name" is imported only where it is needed. That keeps
a handler out of producers, and lets `jobmill --help` list every kind's commands at once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Protocol

from jobmill.errors import InputError
from jobmill.schemas.plugins import check_name


class Quotes(Protocol):
    """For one erasure: takes its jobs out of the series and records of a kind that quotes others.

    It is told of records, maybe more than once and from several threads. Then it is asked to
    change every series, and then each of its kind's records.
    """

    def namer(self, options: str) -> Callable[[dict[str, Any]], Sequence[str]] | None:
        """For a follow-up with these options, which counts tickets across batches: a function
        that names a job's ticket. Two jobs that share any name are of one ticket."""

    def note_erased(self, record: dict[str, Any]) -> bool:
        """Returns whether its kind may have quoted this job."""

    def note_own(self, record: dict[str, Any]) -> None: ...

    def change_series(self, key: str, read: Callable[[str], bytes | None]) -> dict[str, bytes]:
        """The parts that change."""

    def change_own(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """None if it stays as it is."""


TicketRow = tuple[str, str, date | None, str | None, str | None]
"""The id of the job that read it, and its own id, date, topic and topic's name."""


class Tickets(Protocol):
    """The tickets that one series has counted, for the index."""

    def version(self) -> str:
        """Changes whenever the rows do. It is asked before every question, so it must be quick."""

    def rows(self) -> Iterable[TicketRow]: ...


@dataclass(frozen=True)
class Kind:
    """A kind of job: what it is called, what it takes, and the function that does it."""

    name: str
    """Up to 100 letters, digits, hyphens and underscores. The built-in kinds' names are taken."""
    handler: Callable[[Any, Any], Any] | str
    """Takes a `Context` and the input, sync or async. Only workers load a "module:function". If it
    returns `Success(fields)`, those stand in the record in place of `output`."""
    _: KW_ONLY
    input: Any = dict
    """A pydantic model, or any other type that pydantic can check. At most 8 MB as JSON."""
    output: Any = Any
    """Likewise for the handler's value, which may have 1,000,000 characters."""
    cache: bool = False
    """Reuse the result of an equal input, until the model or the kind's code changes."""

    options: Any = None
    """The type of what a batch's jobs share. Only the kind's own operations can then submit it."""
    encoder: str | None = None
    """Lets `submit` and `then` take a kind with options, by making its jobs with their defaults."""
    falls_back: bool = True
    """Whether a batch may be finished by another model, or another version of the user's code."""
    plugin_types: Sequence[str] = ()
    """The plug-ins that its batches may need, such as "agent"."""
    report_names: Sequence[str] = ()
    """The files that `reports` gives. An erasure has them made again."""
    extra: str | None = None
    extra_modules: Sequence[str] = ()
    """The package's extra that its handler needs, and the modules which that brings."""

    columns: Sequence[str] = ("id", "status", "output.*", "error")
    """The record's fields that a spreadsheet shows. `.*` gives each key of an object a column."""
    view: Any = None
    """A subclass of `View`, if its results are shown in a way of their own."""
    operations: str | None = None
    """A module. Each `Operation` that it defines with a route is served, and its classes `Calls`
    and `AsyncCalls`, if it is built in, give the clients their methods."""
    commands: Mapping[str, tuple[str, str]] = field(default_factory=dict, hash=False)
    """By name: a click command or an `Operation`, and a line about it for `jobmill --help`."""
    exports: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The names that a built-in kind adds to the package `jobmill`, each with its module."""

    searchable: bool = True
    """False if its results only speak of other jobs. A search then finds them only by kind."""
    tables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """More tables for `jobmill sql`, by name, each as a SELECT over `results`."""
    tickets: str | None = None
    """If it keeps series: a class that is given a stored one, and has the methods of `Tickets`."""

    def __post_init__(self) -> None:
        check_name("A kind", self.name)
        if not (callable(self.handler) or isinstance(self.handler, str)):
            raise InputError(f"Kind {self.name!r} needs a function: handler(job, input).")

    def is_installed(self) -> bool:
        return all(map(find_spec, self.extra_modules))

    @property
    def how_to_install(self) -> str:
        return how_to_install(self.extra)

    def check(self, settings: Any) -> None:
        """Called as a worker starts, to stop it with an `InputError` if no job could succeed."""

    def own_plugins(self, plugin_type: str) -> Sequence[str]:
        """The names of those that it has built in, for the message about an unknown one."""
        return ()

    def reports(
        self, manifest: dict[str, Any], records: Iterable[dict[str, Any]]
    ) -> dict[str, bytes]:
        """More files to archive with a finished batch, by name. One of over 64 MB gets none."""
        return {}

    def labelled(
        self, store: Any, job: Any, records: Iterable[dict[str, Any]]
    ) -> Iterable[dict[str, Any]]:
        """The records of the batch that this job has counted, each with its `topic_name`."""
        return records

    def tombstone(self, record: dict[str, Any]) -> dict[str, Any]:
        """The fields of its own that an erased job keeps. `record` may be only a record's start.

        They must hold no text. The erasure needs the plug-in, and without it keeps none.
        """
        return {}

    def erased_options(self, options: str) -> str:
        """What is left of a batch's options, as JSON, once all its jobs are erased."""
        return options

    def quotes(self) -> Quotes | None:
        """A new one, if its results quote jobs of other batches."""
        return None

    def ticket_key(self, record: dict[str, Any]) -> str | None:
        """What any two jobs have in common to which the `namer` of its `quotes` gives one name."""
        return None


def how_to_install(extra: str | None) -> str:
    return (
        f"This needs the extra `{extra}`. Install it from jobmill's source folder: "
        f"pip install '/path/to/jobmill[{extra}]'"
    )


def resolved(given: Any) -> Any:
    return resolve_name(given) if isinstance(given, str) else given


@dataclass(slots=True)
class Success:
    """A handler's value as it is committed. Any other value becomes the one field `output`."""

    fields: dict[str, Any]
    """Join the job's record. The batch counts the job as flagged if it has `flags`."""
    figures: dict[str, float] = field(default_factory=dict)
    """Numbers that the batch adds up, and may have a goal for."""
