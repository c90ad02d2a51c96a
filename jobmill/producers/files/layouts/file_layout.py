"""Pair each record with its file's layout, and tell the user what was chosen."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from jobmill.errors import InputError
from jobmill.producers.files.formats.json_records import is_chat
from jobmill.producers.files.layouts import content
from jobmill.producers.files.layouts.layout import (
    SPEAKER_HEADERS,
    WRAPPERS,
    Field,
    Layout,
    ReadOptions,
    choose_layout,
    flatten,
)
from jobmill.producers.files.layouts.messages import message_keys, plain
from jobmill.producers.files.layouts.vocabulary import COLUMNS, best_named, text_role
from jobmill.producers.files.notices import Notices, quoted
from jobmill.producers.files.record import Origin, Record, header_key

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 8_000_000
_MOST_KEYS = 5_000
_MOST_NEW_LAYOUTS = 100
_WHOLE_TEXT = Layout(None, (Field("text", "description", ""),), (), None, (), ())


def is_ticket(values: dict[str, Any]) -> bool:
    """Whether a JSON object is one ticket, rather than a wrapper around a list of them."""
    if any(isinstance(values.get(key), list) for key in ("tickets", "issues", "cases")):
        return False
    has_id = bool(best_named(values, "id"))
    for name, value in values.items():
        role = text_role(name)
        if role in ("subject", "summary", "description") and isinstance(value, str) and has_id:
            return True
        if name == "conversation_parts" or (name == "fields" and has_id) or is_chat(value):
            return True
        first = value[0] if isinstance(value, list) and value else None
        if role == "thread" and isinstance(first, dict) and not _has_parts(first):
            keys = message_keys(tuple(first))
            if keys.body and (has_id or name != "conversations"):
                return has_id or "ticket" in values or not best_named(first, "id")
    return False


def _has_parts(item: dict[str, Any]) -> bool:
    return any(text_role(name) in ("subject", "thread") and item[name] for name in item)


class FileLayout:
    """One file's layout. JSON records may bring new keys, and it grows with them."""

    def __init__(self, origin: Origin, options: ReadOptions, notices: Notices) -> None:
        self.origin = origin
        self.layout = _WHOLE_TEXT
        self.is_one_conversation = False
        self._options = options
        self._notices = notices
        self._columns: dict[str, list[Any]] = {}
        self._plain_keys: set[str] = set()
        self._layouts_left = _MOST_NEW_LAYOUTS
        self._wrappers = WRAPPERS.union(*(name.split(".")[:-1] for name in options.named_columns))

    def records(self, records: Iterator[Record]) -> Iterator[Record]:
        """Choose from the first records. `layout` then fits each record as it is yielded."""
        if self.origin.format == "text":
            return records
        if self.origin.format == "json":
            records = self._flattened(records)
        sample, size = [], 0
        for record in records:
            sample.append(record)
            size += len(str(record.values))
            if len(sample) == _SAMPLE_ROWS or size > _SAMPLE_CHARACTERS:
                break
        readable = [record for record in sample if not record.problem]
        rows = [record.values for record in readable or sample]
        if not readable and not any(rows) and (sample[1:] or not _is_too_large(sample[0])):
            raise InputError(sample[0].problem)
        names = dict.fromkeys(name for row in rows for name in row)
        self._columns = {name: [row.get(name) for row in rows] for name in names}
        if names or readable:
            self._choose()
            self.is_one_conversation = self._is_chat_log(rows)
        return chain(sample, records)

    def _flattened(self, records: Iterator[Record]) -> Iterator[Record]:
        known = self._plain_keys
        for record in records:
            if not known.issuperset(record.values):
                if not self._wrappers.isdisjoint(record.values):
                    record.values = flatten(record.values, self._wrappers)
                if len(known) < _MOST_KEYS:
                    known.update(record.values.keys() - self._wrappers)
                if self._columns:
                    self._learn(record.values)
            yield record

    def _learn(self, values: dict[str, Any]) -> None:
        new = [name for name in values if name not in self._columns]
        useful = [name for name in new if _has_a_role(name.rpartition(".")[2])]
        if useful and self._layouts_left:
            self._layouts_left -= 1
            self._columns.update({name: [values[name]] for name in useful})
            id_column = self.layout.id_column
            if id_column and not self._options.group_by:
                self._options = replace(self._options, id_column=id_column)
            self._choose()

    def _choose(self) -> None:
        self.layout = layout = choose_layout(self._columns, self._options, self.origin.name)
        names = [field.name for field in layout.fields]
        ids = f"id from {quoted([layout.id_column])}" if layout.id_column else "no id column"
        self._say(f"{ids}, text from {quoted(names, 8)}.")
        if layout.private_columns:
            self._say(
                f"private notes in {quoted(layout.private_columns, 8)} are left out. "
                "Pass --include-notes to send them."
            )
        if layout.unsent_prose:
            self._say(
                f"the text in {quoted(layout.unsent_prose, 8)} is not sent. "
                "To send it, name every text column with --text-column."
            )
        bodies = (field for field in layout.fields if field.role not in ("subject", "summary"))
        if not self._options.text_columns and not any(bodies):
            self._say(
                "this export has only subjects, not the tickets' text. Export the description "
                "too. In Zendesk, only the JSON export has the text."
            )

    def _say(self, message: str) -> None:
        """A folder's files mostly share one layout, which is announced for the first."""
        self._notices.once(f"{self.origin.name}: {message}", key=message)

    def _is_chat_log(self, rows: list[dict[str, Any]]) -> bool:
        """Rows with speakers and nothing to group them by are the messages of one conversation."""
        keys, id_column = self.layout.row_keys, self.layout.id_column
        if not keys or not keys.speaker or self._options.group_by or self._options.id_column:
            return False
        if id_column:
            ids = [plain(value) for value in self._columns[id_column]]
            counts_messages = (
                header_key(id_column) == "id" or header_key(id_column) not in COLUMNS["id"]
            )
            if not (counts_messages and len(set(ids)) == len(ids) and is_chat(rows)):
                return False
        if is_chat(rows):
            return True
        speakers = [keys.describe(row) for row in rows]
        sides = {message.side for message in speakers}
        named = header_key(keys.speaker[0]) in SPEAKER_HEADERS
        has_ids = any(
            header_key(name).endswith(("id", "번호")) and content.filled(self._columns[name])
            for name in self._columns
            if name not in keys.speaker
        )
        return not has_ids and (named or ("" not in sides and len(sides) > 1))


def _has_a_role(name: str) -> bool:
    return bool(text_role(name)) or any(
        header_key(name) in COLUMNS[role] for role in ("id", "is_private", "is_public")
    )


def _is_too_large(record: Record) -> bool:
    return "longer than" in (record.problem or "")
