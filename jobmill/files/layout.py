"""Decide, once for each file, which columns hold a ticket's id and its text, and say so."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import pydantic

from jobmill.errors import InputError
from jobmill.files.json_records import is_chat
from jobmill.files.limits import MAX_COLUMNS
from jobmill.files.messages import MessageKeys, identify, message_keys
from jobmill.files.notices import Notices, as_argument, quoted
from jobmill.files.privacy import Marks, holds_mark, marks_among, says_note
from jobmill.files.record import Origin, Record, header_key, unnumbered
from jobmill.files.reply_chains import likely_reply_column, message_id_column
from jobmill.files.tables import too_wide
from jobmill.files.values import (
    are_dates_or_phones,
    are_ids,
    are_marks,
    are_moments,
    are_speakers,
    count_rows,
    filled,
    has_no_words,
    is_prose,
    plain,
)
from jobmill.files.vocabulary import (
    COLUMNS,
    TEXT_ROLES,
    VALUES,
    WRAPPERS,
    best_named,
    marker_key,
    markers,
    mentions,
    own_name,
    stem,
    text_role,
    with_role,
)
from jobmill.schemas import descriptions

Columns = Mapping[str, Sequence[Any]]
"""The first values of each column."""

_MOST_GUESSED_COLUMNS = 3
_CONSENT = re.compile(r"\bconsent\b|동의(?:하십|하시|합니| ?여부|$)", re.IGNORECASE)
_INDEX = re.compile(r"|column1|unnamed0\d?|index|idx|level0|row(?:no|num|number|index)?")
_SMALL_NUMBER = re.compile(r"0|[1-9]\d{0,5}")
_JIRA_KEY = re.compile(r"\w+-\d+")


class ReadOptions(pydantic.BaseModel):
    """What a user can say about how files are read."""

    model_config = pydantic.ConfigDict(
        validate_by_name=True, use_attribute_docstrings=descriptions.are_read
    )

    id_column: str | None = None
    """The column that holds each ticket's id. Case, spaces and punctuation in a column's name don't
    count."""
    text_columns: tuple[str, ...] = pydantic.Field(default=(), alias="text_column")
    """A column to send, and no others. Repeat it for each."""
    group_by: str | None = None
    """Join the rows that share this column's value into one ticket."""
    reply_column: str | None = None
    """Join rows by this column, which names the message that each answers."""
    encoding: str | None = None
    """The files' encoding, such as shift_jis, if it isn't recognised."""
    include_notes: bool = False
    """Send private notes too."""
    public_codes: tuple[str, ...] = pydantic.Field(default=(), alias="public_code")
    """A code that marks messages which customers see, such as type=1. Repeat it for each."""
    metadata_columns: tuple[str, ...] = pydantic.Field(default=(), alias="metadata_column")
    """A column to store with each result, and not to send. Repeat it for each."""

    @pydantic.field_validator("text_columns", "public_codes", "metadata_columns", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given

    @pydantic.model_validator(mode="after")
    def _joins_in_one_way(self) -> Self:
        if self.group_by and self.reply_column:
            raise InputError("--group-by and --reply-column each join rows. Give one of them.")
        return self

    @property
    def joins_rows(self) -> bool:
        return bool(self.group_by or self.reply_column)

    @property
    def named_columns(self) -> list[str]:
        named = (self.id_column, self.group_by, self.reply_column, *self.text_columns)
        return [name for name in named if name]


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    role: str
    label: str
    stand_in: str | None = None
    """The same text in another form, for rows where this column is empty."""


@dataclass(frozen=True)
class Layout:
    id_column: str | None
    fields: tuple[Field, ...]
    row_keys: MessageKeys | None = None
    """Set when a row may be one message, with a speaker, a time and a mark for private notes."""
    sides: frozenset[str] = frozenset()
    """The words, such as "user" and "agent", that the rows have for their speakers."""
    requesters: tuple[str, ...] = ()
    reporters: tuple[str, ...] = ()
    """Columns that say who the ticket's customer is, and who opened it."""
    message_counts: tuple[str, ...] = ()
    private_columns: tuple[str, ...] = ()
    unsent_prose: tuple[str, ...] = ()
    reply_column: str | None = None
    row_numbers: tuple[str, ...] = ()
    """Columns that would be the id, if they did more than number the rows."""


def flatten(values: dict[str, Any], wrappers: frozenset[str], depth: int = 4) -> dict[str, Any]:
    """Lift nested fields to dotted names, as in `fields.summary`."""
    flat = {}
    for key, value in values.items():
        if key in wrappers and isinstance(value, dict) and depth:
            inner = flatten(value, wrappers, depth - 1)
            flat.update({f"{key}.{name}": item for name, item in inner.items()})
        else:
            flat[key] = value
    return flat


def without_metadata(layout: Layout, options: ReadOptions, file: str) -> Layout:
    withheld = {*map(header_key, options.metadata_columns)} - {
        *map(header_key, options.text_columns)
    }
    if not withheld:
        return layout
    fields = tuple(field for field in layout.fields if header_key(field.name) not in withheld)
    if not fields:
        raise InputError(f"{file}: its text is in a --metadata-column. Name it with --text-column.")
    prose = tuple(name for name in layout.unsent_prose if header_key(name) not in withheld)
    return replace(layout, fields=fields, unsent_prose=prose)


def choose_layout(columns: Columns, options: ReadOptions, file: str) -> Layout:
    reply_column, row_numbers = None, []
    if options.reply_column:
        reply_column = _named(options.reply_column, columns, "--reply-column", file)[0]
        parents = columns[reply_column]
        columns = {name: values for name, values in columns.items() if name != reply_column}
    roles = {name: role for name in columns if (role := _role(name, columns[name]))}
    if options.group_by:
        id_column: str | None = _named(options.group_by, columns, "--group-by", file)[0]
    elif options.id_column:
        id_column = _named(options.id_column, columns, "--id-column", file)[0]
    elif reply_column:
        id_column = message_id_column(columns, parents) or _id_column(columns, roles)
        if not id_column:
            raise InputError(
                f"{file}: can't tell which column {quoted([reply_column])} refers to. "
                f"Give --id-column one of {quoted(columns)}."
            )
    else:
        while (id_column := _id_column(columns, roles)) and _numbers_rows(id_column, columns):
            row_numbers.append(id_column)
            columns = {name: values for name, values in columns.items() if name != id_column}
    roles.pop(id_column or "", None)
    private = [name for name, role in roles.items() if role in ("private", "note")]

    unsent: list[str] = []
    if options.text_columns:
        chosen = {
            name: "private" if name in private else roles.get(name, "description")
            for asked in options.text_columns
            for name in _named(asked, columns, "--text-column", file)
        }
    else:
        chosen, unsent = _text_columns(columns, roles, id_column, file)
    private = [name for name in private if name not in chosen]
    if options.include_notes:
        chosen |= dict.fromkeys(private, "private")
    fields = [Field(name, role, _label(name)) for name, role in chosen.items()]
    if not options.text_columns:
        fields = sorted(_without_twins(fields), key=_position)

    texts = {*chosen, *(name for name in private if filled(columns[name]))}
    keys = row_keys_among({name: columns[name] for name in columns if name not in texts})
    ids = columns.get(id_column or "", ())
    if options.joins_rows:
        tickets = [""] * len(ids) if reply_column else ids
        row_keys: MessageKeys | None = grouped_keys(keys, columns, tickets)
    else:
        row_keys = ungrouped_keys(keys, columns, ids, {field.name: field.role for field in fields})
    speakers = row_keys.speaker if row_keys else []
    return Layout(
        id_column,
        tuple(fields),
        row_keys,
        frozenset(identify(name, value)[0] for name in speakers for value in columns[name]),
        tuple(name for name in with_role(columns, "requester") if name not in speakers),
        tuple(name for name in with_role(columns, "reporter") if name not in speakers),
        tuple(with_role(columns, "message_count") if "thread" in chosen.values() else ()),
        () if options.include_notes else tuple(private),
        tuple(unsent),
        reply_column,
        tuple(row_numbers),
    )


def _label(name: str) -> str:
    label = unnumbered(own_name(name)).removesuffix("_text").replace("_", " ").strip(" :")
    return label[:1].upper() + label[1:]


def _role(name: str, values: Sequence[Any]) -> str | None:
    if name == "source" and any(isinstance(value, dict) and "body" in value for value in values):
        return "source"  # Intercom's first message.
    firsts = (value[0] for value in values if value and isinstance(value, list))
    if name == "parts" and any(isinstance(first, dict) and "text" in first for first in firsts):
        return "description"  # Gemini's word for a message's content.
    if name == "summary" and any(isinstance(value, list) for value in values):
        return None  # Of a model's reasoning.
    role = text_role(own_name(name))
    if role in (None, "subject") or header_key(own_name(name)) in ("text", "description", "body"):
        return role
    if has_no_words(values):
        return None
    is_flag = (not is_prose(values) and best_named([name], "is_private")) or (
        filled(values) and are_marks(values) and markers([name], "is_private")
    )
    return None if is_flag or header_key(name).endswith("id") else role


def _id_column(columns: Columns, roles: Mapping[str, str]) -> str | None:
    named = [name for name in with_role(columns, "id") if _can_be_id(name, columns[name])]
    if named:
        return next((name for name in named if filled(columns[name])), named[0])
    first = next(iter(columns), "")
    unclaimed = first and first not in roles and not mentions(first, "other")
    return first if unclaimed and are_ids(columns[first]) else None


def _numbers_rows(name: str, columns: Columns) -> bool:
    """A data frame's index does so even with gaps, where rows were filtered out or sorted."""
    has_header = "column 2" not in columns
    if has_header and _INDEX.fullmatch(header_key(name)):
        return all(isinstance(v, str) and _SMALL_NUMBER.fullmatch(v) for v in columns[name])
    is_an_ids_name = with_role([name], "id") and not with_role([name], "row_number")
    return not (is_an_ids_name or header_key(name).endswith("id")) and count_rows(columns[name])


def _can_be_id(name: str, values: Sequence[Any]) -> bool:
    key = header_key(own_name(name))
    if key.endswith("id"):
        return True
    texts = [plain(value).strip() for value in filled(values)]
    if key == "key":
        return all(_JIRA_KEY.fullmatch(text[:100]) for text in texts)
    is_bare_word = key in ("number", "no", "ticket", "case", "reference", "ref", "번호")
    has_words = any(" " in text for text in texts) or is_prose(values)
    return not (is_bare_word and (has_words or are_dates_or_phones(values)))


def _text_columns(
    columns: Columns, roles: Mapping[str, str], id_column: str | None, file: str
) -> tuple[dict[str, str], list[str]]:
    """The columns to send, and those that read like text but aren't sent."""
    chosen = {name: role for name, role in roles.items() if role not in ("private", "note")}
    found = set(chosen.values())
    is_transcript = "thread" in found and "description" not in found and not _is_jira(columns)
    if "subject" in found or is_transcript:
        chosen = {name: role for name, role in chosen.items() if role != "summary"}
    prose = [
        name
        for name, values in columns.items()
        if name != id_column and roles.get(name, "note") == "note"
        if not _is_about_something_else(name, values) and is_prose(values)
        if not any(values == columns[other] for other in chosen)
    ]
    if any(
        role not in ("subject", "summary", "answer")
        and (role != "maybe_description" or is_prose(columns[name]))
        and (filled(columns[name]) or role == "description")
        for name, role in chosen.items()
    ):
        return chosen, [name for name in prose if name not in roles]
    prose = [name for name in prose if name not in roles] or prose
    if not chosen and not prose:
        prose = [name for name, role in roles.items() if role == "note"]
    if not chosen and not prose and len(columns) == 1 and not id_column:
        prose = [
            name
            for name in columns
            if not has_no_words(columns[name]) and not mentions(name, "other") and name not in roles
        ]
    if len(prose) > _MOST_GUESSED_COLUMNS:
        raise InputError(
            f"{file}: can't tell which of {quoted(prose)} hold the ticket's text. "
            f"Name each with --text-column. The columns are {quoted(columns)}."
        )
    if not chosen and not prose:
        raise InputError(
            f"{file} has no column that holds a ticket's text. Its columns are "
            f"{quoted(columns) or 'none'}. Name the text column with --text-column."
        )
    return chosen | dict.fromkeys(prose, "description"), []


def _is_about_something_else(name: str, values: Sequence[Any]) -> bool:
    """ "Customer address" is. "What did the customer say?" isn't, nor is a column of paragraphs."""
    if _CONSENT.search(name):
        return True
    if not mentions(own_name(name), "other"):
        return False
    is_personal = re.search(r"(?i)address|signature|password|token|주소|배송지", name)
    sentences = sum(plain(value).rstrip().endswith((".", "?", "!", "요")) for value in values)
    return bool(is_personal) or 2 * sentences <= len(filled(values))


def _is_jira(columns: Columns) -> bool:
    return any(header_key(name) in ("issuekey", "key", "이슈키") for name in columns)


def _without_twins(fields: list[Field]) -> list[Field]:
    """Of `description` and `description_text`, or `html_body` and `body`, keep the plain one."""

    def markup(field: Field) -> int:
        key = header_key(field.name)
        return 1 if "html" in key else -1 if key.endswith("text") or "plain" in key else 0

    forms: dict[str, dict[int, list[Field]]] = {}
    for field in fields:
        base = re.sub("html|plain|(?<=.)text$", "", header_key(field.name))
        forms.setdefault(base, {}).setdefault(markup(field), []).append(field)
    kept = {}
    for twins in forms.values():
        plainest, *others = (twins[level] for level in sorted(twins))
        stand_in = others[0][0].name if others else None
        kept.update({field: replace(field, stand_in=stand_in) for field in plainest})
    return [kept[field] for field in fields if field in kept]


def _position(field: Field) -> int:
    return TEXT_ROLES.index(
        "description" if field.role in ("source", "maybe_description") else field.role
    )


def _named(asked: str, columns: Columns, flag: str, file: str) -> list[str]:
    """The column that a flag names, with its repeats."""
    key = header_key(asked)
    if found := [name for name in columns if asked in (name, unnumbered(name))] or [
        name for name in columns if key and key in (header_key(name), header_key(own_name(name)))
    ]:
        return found
    raise InputError(
        f"{file} has no column {quoted([asked])}. Give {flag} one of {quoted(columns)}."
    )


# Decide whether a table's rows are messages, and which columns describe each.


SPEAKER_HEADERS = ("speaker", "화자", "발화자")


def row_keys_among(columns: Columns) -> MessageKeys:
    """Only a column that holds objects, or nothing yet, is searched for nested marks."""

    def may_nest(values: Sequence[Any]) -> bool:
        return all(isinstance(v, dict | list) or str(v)[0] in "{[" for v in filled(values))

    keys = message_keys(tuple(columns))
    nested = [name for name in keys.marks.nested if may_nest(columns[name])]
    return replace(keys, marks=replace(keys.marks, nested=nested))


def grouped_keys(keys: MessageKeys, columns: Columns, ids: Sequence[Any]) -> MessageKeys:
    """Find the speaker and the time by their values, where no name gave them."""

    def varies(values: Sequence[Any]) -> bool:
        """What describes the ticket, such as who opened it and when, repeats on all its rows."""
        pairs = {(plain(id_), plain(value)) for id_, value in zip(ids, values, strict=False)}
        return len(pairs) > len({id_ for id_, _ in pairs})

    own = [name for name in columns if not mentions(name, "afterwards") and varies(columns[name])]
    speakers = [name for name in own if are_speakers(columns[name])]
    moments = [name for name in own if are_moments(columns[name])]
    return replace(
        keys, speaker=list(dict.fromkeys(keys.speaker + speakers)), time=keys.time or moments[:1]
    )


def ungrouped_keys(
    keys: MessageKeys, columns: Columns, ids: Sequence[Any], roles: Mapping[str, str]
) -> MessageKeys | None:
    """None if the rows are plainly whole tickets. `roles` has the columns that are sent."""
    known_ids = [plain(value) for value in filled(ids)]
    ids_repeat = len(set(known_ids)) < len(known_ids)
    stems = {stem(own_name(name)) for name in roles}
    has_message = bool(stems & {"message", "comment", "commentbody"})
    if not ids_repeat and not has_message:
        keys = replace(keys, marks=_plain_marks(keys.marks, stems))
    if not ids_repeat:  # On a ticket, a numbered type is its category.
        keys = replace(keys, marks=replace(keys.marks, has_typed_messages=False))
    marks = keys.marks
    nested = (holds_mark(name, value) for name in marks.nested for value in columns[name])
    has_message |= bool(
        stems & {"body", "text"} and (marks.is_private or marks.is_public or any(nested))
    )
    # On a ticket, "private" and "internal" say who may see it, not that it is a note.
    is_titled = not {"subject", "summary"}.isdisjoint(roles.values())
    if not ids_repeat and ("answer" in roles.values() or (is_titled and not has_message)):
        return None
    speakers = [
        name
        for name in keys.speaker
        if header_key(name) in SPEAKER_HEADERS
        or any(identify(name, value)[0] for value in columns[name])
        or (ids_repeat and any(says_note(value) for value in columns[name]))
    ]
    return replace(keys, speaker=speakers) if speakers or marks else None


def _plain_marks(marks: Marks, stems: Set[str]) -> Marks:
    """On a ticket, `Public comments` is a count, and `Internal note` says that it has one."""

    def plain_ones(names: list[str], role: str) -> list[str]:
        return [name for name in names if marker_key(name) in COLUMNS[role]]

    is_private = plain_ones(marks.is_private, "is_private")
    kind = plain_ones(marks.kind, "message_type") + plain_ones(marks.kind, "audience")
    if stems <= COLUMNS["inquiry"].keys():  # A customer's post that other customers can't see.
        return Marks([name for name in is_private if "비공개" not in name], [], kind, [], False)
    return Marks(is_private, plain_ones(marks.is_public, "is_public"), kind, marks.nested)


# Pair each record with its file's layout, and tell the user what was chosen.


_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 8_000_000
_MOST_NEW_LAYOUTS = 100
_WHOLE_TEXT = Layout(None, (Field("text", "description", ""),))


def is_ticket(values: dict[str, Any]) -> bool:
    """Whether a JSON object is one ticket, rather than a wrapper around a list of them."""
    if any(isinstance(values.get(key), list) for key in ("tickets", "issues", "cases")):
        return False
    has_id = bool(best_named(values, "id"))
    if "conversation_parts" in values or ("fields" in values and has_id):
        return True
    firsts = {
        name: value[0]
        for name, value in values.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    for name, first in firsts.items():
        is_thread = text_role(name) == "thread" and message_keys(tuple(first)).body
        # Intercom lists whole tickets under "conversations", and Freshdesk one ticket's replies.
        is_list_of_tickets = _has(first, "subject", "thread") or name == "conversations"
        if is_chat([first]) or (is_thread and (has_id or not is_list_of_tickets)):
            return is_chat([first]) or has_id or "ticket" in values or not best_named(first, "id")
    if not _has(values, "subject", "summary", "description"):
        return False
    # Without an id, its text may be the title of a report whose tickets are in a list.
    lists = (first for name, first in firsts.items() if text_role(name) != "thread")
    return has_id or not any(_has(first, *TEXT_ROLES) for first in lists)


def _has(values: dict[str, Any], *roles: str) -> bool:
    return any(value and text_role(name) in roles for name, value in values.items())


class FileLayout:
    """One file's layout. JSON records may bring new keys, and it grows with them."""

    def __init__(self, origin: Origin, options: ReadOptions, notices: Notices) -> None:
        self.origin = origin
        self.layout = _WHOLE_TEXT
        self.is_one_conversation = False
        self._options = options
        self._notices = notices
        self.columns: dict[str, list[Any]] = {}
        """Each with its first values."""
        self._plain_keys: set[str] = set()
        self._layouts_left = _MOST_NEW_LAYOUTS
        self._wrappers = WRAPPERS.union(*(name.split(".")[:-1] for name in options.named_columns))

    @property
    def has_chosen(self) -> bool:
        return self.layout is not _WHOLE_TEXT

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
        if len(names) > MAX_COLUMNS:
            raise too_wide(self.origin)
        self.columns = {name: [row.get(name) for row in rows] for name in names}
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
                if len(known) < MAX_COLUMNS:
                    known.update(record.values.keys() - self._wrappers)
                if self.columns:
                    self._learn(record.values)
            yield record

    def _learn(self, values: dict[str, Any]) -> None:
        new = [name for name in values if name not in self.columns]
        useful = [
            name
            for name in new
            if _has_a_role(name.rpartition(".")[2]) or isinstance(values[name], dict)
        ]
        if useful and self._layouts_left and len(self.columns) + len(useful) <= MAX_COLUMNS:
            self._layouts_left -= 1
            self.columns.update({name: [values[name]] for name in useful})
            id_column = self.layout.id_column
            if id_column and not self._options.group_by:
                self._options = self._options.model_copy(update={"id_column": id_column})
            self._choose()

    def _choose(self) -> None:
        layout = choose_layout(self.columns, self._options, self.origin.name)
        self.layout = layout = without_metadata(layout, self._options, self.origin.name)
        names = [field.name for field in layout.fields]
        ids = f"id from {quoted([layout.id_column])}" if layout.id_column else "no id column"
        if layout.row_numbers and not layout.id_column:
            ids += f" ({quoted(layout.row_numbers)} only numbers the rows)"
        self._say(f"{ids}, text from {quoted(names, 8)}.")
        if self._options.joins_rows and layout.row_keys:
            time = layout.row_keys.time
            order = f"order of {quoted(time)}" if time else "file's order, as no column has times"
            self._say(f"each ticket's rows are read in the {order}.")
        if not self._options.joins_rows and (
            links := likely_reply_column(self.columns, layout.id_column)
        ):
            self._say(
                f"{quoted([links])} shows that rows reply to one another, and each is read as a "
                f"ticket. To join them, pass --reply-column {as_argument(links)}."
            )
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
        if not keys or not keys.speaker or self._options.joins_rows or self._options.id_column:
            return False
        sides = {header_key(keys.describe(row).side) for row in rows}
        if id_column:
            # Only a bare "id" can be each message's own, and only a chat has an assistant.
            ids = [plain(value) for value in self.columns[id_column] if value]
            is_unique = header_key(id_column) == "id" and len(set(ids)) == len(ids)
            return is_unique and is_chat(rows) and "assistant" in sides
        others = (name for name in self.columns if name not in keys.speaker)
        if any(header_key(name).endswith(("id", "번호")) for name in others) and not is_chat(rows):
            return False
        customers = sides & VALUES["customer"].keys()
        answering = sides - customers - {"system", "시스템"}
        asking = [row for row in rows if header_key(keys.describe(row).side) in customers]
        is_one_person = len(customers) == 1 and all(
            len({plain(row.get(name)) for row in asking} - {""}) <= 1
            for name in best_named(self.columns, "person")
        )
        takes_turns = "" not in sides and len(sides) <= 3 and is_one_person and bool(answering)
        return is_chat(rows) or takes_turns or header_key(keys.speaker[0]) in SPEAKER_HEADERS


def _has_a_role(name: str) -> bool:
    marks = marks_among((name,))
    is_marker = marks.is_private or marks.is_public or marks.kind
    return bool(text_role(name) or is_marker) or header_key(name) in COLUMNS["id"]


def _is_too_large(record: Record) -> bool:
    return "longer than" in (record.problem or "")
