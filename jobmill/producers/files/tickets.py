"""Read tickets from the exports that support teams have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobmill.errors import InputError
from jobmill.producers.files.notices import Notices, quoted
from jobmill.producers.files.records import RecordReader, header_key
from jobmill.schemas.tickets import Ticket, transcript

_IDS = ("id", "ticketid", "접수번호")
_TEXTS = (
    "subject",
    "ticketsubject",
    "text",
    "description",
    "ticketdescription",
    "resolution",
    "messages",
    "제목",
    "문의내용",
    "답변내용",
)


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    text_columns: tuple[str, ...] = ()
    group_by: str | None = None
    encoding: str | None = None
    include_notes: bool = False
    keep_columns: bool = False


def read_tickets(
    sources: Sequence[str | Path], options: ReadOptions, notify: Callable[[str], None]
) -> Iterator[tuple[Ticket, dict[str, Any]]]:
    """Yield each ticket with the input's columns to keep beside its result."""
    notices = Notices(notify)
    reader = RecordReader(notices, _IDS + _TEXTS, lambda _: False, options.encoding, True)
    for source in sources:
        for record in reader.read(source):
            values = record.values
            key = options.id_column or next((n for n in values if header_key(n) in _IDS), "")
            names = options.text_columns or [n for n in values if header_key(n) in _TEXTS]
            if not names and not record.problem:
                raise InputError(
                    f"{source} has no text column among {quoted(values)}. Name it with --text-column."
                )
            parts = [values.get(name) or "" for name in names]
            text = "\n".join(transcript(p) if isinstance(p, list) else p for p in parts).strip()
            id_ = str(values[key]) if key in values else None
            yield (
                Ticket(text, id_, "messages" in names, record.problem),
                values if options.keep_columns else {},
            )
    notices.close()
