"""What an erasure is asked for, and what it says of itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import orjson
from pydantic import BaseModel, ConfigDict

from jobmill.errors import InputError
from jobmill.schemas import descriptions
from jobmill.schemas.metadata import as_conditions
from jobmill.schemas.sessions import session_key
from jobmill.schemas.text import normal_form

Where = Mapping[str, Any] | Iterable[str]


class Erasure(BaseModel):
    """What an erasure covers, or would cover."""

    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)

    id: str | None = None
    """That of its event. None for a preview, and if nothing matched."""
    jobs: int = 0
    unfinished: int = 0
    """Those of the jobs that haven't ended. They end as cancelled."""
    batches: dict[str, int] = {}
    """How many of the jobs each batch has. The rest were submitted on their own."""
    sessions: list[str] = []
    """They are deleted, and all their turns are among the jobs."""
    resumes: bool = False
    """It includes an earlier erasure, which was interrupted."""
    archive: str | None = None
    """The archive that it searched. None if there is none yet."""
    notices: list[str] = []
    """Where the same text may be, out of its reach."""

    @property
    def is_empty(self) -> bool:
        return not (self.jobs or self.batches or self.sessions or self.resumes)


class ErasedJobs(BaseModel):
    """Which jobs were erased. It doesn't say whose they were."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=descriptions.are_read)

    id: str
    job_ids: list[str]
    part: int
    parts: int
    """An erasure has an event for each thousand jobs, numbered from 1."""
    erased_by: str | None
    """The name of an API token."""
    quoting_kinds: list[str] = []
    """The kinds whose results may have quoted these jobs, and have been written anew."""
    format_version: int


@dataclass(frozen=True)
class Selection:
    """The jobs that a caller names. With no part, it names none."""

    conditions: frozenset[tuple[str, str]] = frozenset()
    """Keys and values, as `labels_of` spells them."""
    session: str | None = None
    batch: str | None = None
    """The id of a batch, or of one job."""
    is_any: bool = False
    """One of the conditions is enough. They come from a source, so their key may be in no job."""

    @classmethod
    def of(cls, where: Where | None, session: str | None, batch: str | None) -> Self:
        conditions = None if where is None else as_conditions(where) or None
        if [conditions, session, batch].count(None) != 2:
            raise InputError("Say what to erase with one of --where, --session and --batch.")
        if session is not None:
            session_key(session)
        if batch is not None and not isinstance(batch, str):
            raise InputError("To erase a batch or a job, pass its `id`.")
        spelled = frozenset((_key(key), _value(value)) for key, value in conditions or ())
        return cls(spelled, session, batch and batch.strip())

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(sorted({key for key, _ in self.conditions}))

    def names(self, data: Mapping[str, Any], labels: Mapping[str, set[str]]) -> bool:
        """`data` is the record of a job or of a batch, and `labels` are those of its metadata."""
        if self.is_any:
            return any((key, it) in self.conditions for key in labels for it in labels[key])
        if self.conditions:
            return all(value in labels.get(key, ()) for key, value in self.conditions)
        if self.session:
            return self.session == data.get("session")
        return self.batch is not None and self.batch in (data["batch_id"], data.get("job_id"))


def labels_of(metadata: Mapping[str, Any] | None) -> dict[str, set[str]]:
    """Metadata without what differs between two exports of it. A list gives each of its values."""
    labels: dict[str, set[str]] = {}
    for key, value in (metadata or {}).items():
        values = [value, *value] if isinstance(value, list) else [value]
        if spelled := {_value(each) for each in values if each is not None} - {""}:
            labels.setdefault(_key(key), set()).update(spelled)
    return labels


def _key(key: str) -> str:
    """Korean that was typed on a Mac may come as separate letters, in a file or in the command."""
    return normal_form("NFC", key).strip().casefold()


def _value(value: object) -> str:
    text = (
        normal_form("NFC", value).strip()
        if isinstance(value, str)
        else orjson.dumps(value).decode()
    )
    if text.endswith(".0") and text[:-2].isdecimal():  # As pandas saves a column with a gap.
        return text[:-2]
    return text.casefold() if "@" in text else text  # Other ids may differ by case alone.
