"""A suite's records: from any table, from YAML, from a file of tickets or from memory."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby, tee
from typing import Any

from pydantic import BaseModel

from jobmill.errors import InputError
from jobmill.files import messages as chats
from jobmill.files.composing import Draft
from jobmill.files.decoding import decode
from jobmill.files.layout import FileLayout, ReadOptions, flatten
from jobmill.files.layout import Layout as TicketLayout
from jobmill.files.notices import Notices, quoted
from jobmill.files.record import Origin, Record, header_key
from jobmill.files.records import read_records
from jobmill.files.sources import Readable, open_sources
from jobmill.files.vocabulary import WRAPPERS, own_name, text_role
from jobmill.files.yaml_documents import MAX_YAML_CHARACTERS, YamlMapping, yaml_documents
from jobmill.kinds.eval.cases import (
    EvalOptions,
)
from jobmill.kinds.eval.columns import KNOWN_NAMES, SuiteColumns

SuiteSource = Readable | Iterable[Mapping[str, Any]]

IN_MEMORY = Origin("The suite", "json", "case")


def suite_records(
    source: SuiteSource, columns: SuiteColumns, options: EvalOptions, notify: Callable[[str], None]
) -> Iterator[Record]:
    known = KNOWN_NAMES | set(map(header_key, [*columns.names, *(f.name for f in options.fields)]))
    if not isinstance(source, Readable):
        for number, item in enumerate(source, 1):
            if isinstance(item, Mapping):
                values = {str(key): _with_chat_as_data(item[key]) for key in item}
                yield Record(values, IN_MEMORY, number)
            else:
                yield Record({}, IN_MEMORY, number).failing('write it as {"q": ..., "a": ...}.')
    elif str(source).lower().removesuffix(".gz").endswith((".yaml", ".yml")):
        yield from _yaml_records(source, columns.encoding, notify, known)
    else:
        yield from read_records(source, encoding=columns.encoding, notify=notify, expected=known)


def _with_chat_as_data(value: Any) -> Any:
    """A program's history may hold its SDK's own objects."""
    return chats.as_data(value) if isinstance(value, list | BaseModel) else value


# A suite that is a file of tickets, whose text is put together as `jobmill summarize` does it.


TEXT_COLUMN = "ticket text"


def with_ticket_text(
    records: Iterable[Record], withheld: Collection[str], notices: Notices
) -> Iterator[Record]:
    """Each record with one column for its text. `withheld` are labels, never part of that."""
    keys = set(map(header_key, withheld))

    def unlabelled(record: Record) -> Record:
        values = {k: v for k, v in record.values.items() if header_key(k) not in keys}
        return replace(record, values=values)

    for origin, table in groupby(records, lambda record: record.origin):
        originals, copies = tee(table)
        first = next(copies)
        if not any(text_role(own_name(n)) for n in flatten(unlabelled(first).values, WRAPPERS)):
            yield from originals  # Its columns have a suite's names, such as `input`.
            continue
        file = FileLayout(origin, ReadOptions(), notices)
        tickets = file.records(map(unlabelled, chain([first], copies)))
        for record, ticket in zip(originals, tickets, strict=True):
            yield record if record.problem else _composed(record, ticket, file.layout)


def _composed(record: Record, ticket: Record, layout: TicketLayout) -> Record:
    draft = Draft(include_notes=False)
    draft.add_rows([(ticket.values, layout)])
    if draft.is_conversation:
        return record  # A case keeps the messages apart.
    sent = {field.name for field in layout.fields}
    values = {name: value for name, value in record.values.items() if name not in sent}
    if layout.id_column:
        values["id"] = ticket.values.get(layout.id_column)
    return replace(record, values=values | {TEXT_COLUMN: draft.text})


# A suite's records from YAML.


LIST_KEYS = ("tests", "cases", "examples", "samples", "questions")


def _yaml_records(
    path: Readable, encoding: str | None, notify: Callable[[str], None], known: Container[str]
) -> Iterator[Record]:
    notices = Notices(notify)
    for source in open_sources(path, notices):
        text = decode(source, encoding, notices)
        for document in yaml_documents(text.head(MAX_YAML_CHARACTERS + 1), source.name):
            items, envelope = _cases(document, known)
            origin = Origin(source.name, "json", envelope=envelope)
            for item in items:
                if isinstance(item, YamlMapping):
                    yield Record(item, origin, item.line)
                elif item is not None:
                    raise InputError(
                        f"{source.name}: {quoted([str(item)])} is no case. "
                        "Write each case as `- q: ...` with `a: ...` under it."
                    )


def _cases(document: Any, known: Container[str]) -> tuple[list[Any], dict[str, Any]]:
    """A document's cases, and what stands beside them."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document], {}

    def known_names(value: Any) -> int:
        return sum(header_key(name) in known for name in value) if isinstance(value, dict) else 0

    lists = {key: items for key, items in document.items() if isinstance(items, list) and items}
    for key in LIST_KEYS:
        if isinstance(document.get(key), list):
            return document[key], document
    holding = [key for key in lists if known_names(lists[key][0]) > known_names(document)]
    if holding:
        return [item for key in holding for item in lists[key]], document
    return [document], {}
