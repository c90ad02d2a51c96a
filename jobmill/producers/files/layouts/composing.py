"""Write the text that the model sees: labelled fields, then messages by speaker."""

from collections.abc import Mapping, Sequence
from typing import Any

from jobmill.producers.files.layouts.layout import Field, Layout
from jobmill.producers.files.layouts.messages import Message, clean, may_be_special, person, thread
from jobmill.producers.files.layouts.replies import Said, may_quote
from jobmill.producers.files.layouts.vocabulary import VALUES
from jobmill.producers.files.record import header_key

_TITLE_ROLES = ("subject", "summary")


class Draft:
    """One ticket's text, built from one row or from several."""

    def __init__(self, include_notes: bool, grouped: bool = False) -> None:
        self._grouped = grouped
        self._include_notes = include_notes
        self._parts: list[tuple[str, str]] = []
        self._said = Said()
        self._aliases: dict[str, int] = {}
        self._titles: set[str] = set()
        self._has_fields = self._has_user = False
        self.withheld = 0
        """Private notes that were left out."""
        self.lost = 0
        """Messages that the export doesn't hold."""

    @property
    def is_conversation(self) -> bool:
        return self._has_user and not self._has_fields

    @property
    def text(self) -> str:
        return "\n".join(f"{label}: {text}" if label else text for label, text in self._parts)

    def add_rows(self, rows: Sequence[tuple[Mapping[str, Any], Layout]]) -> None:
        """A report repeats the ticket's own fields beside each message. They are sent once."""
        first, layout = rows[0]
        shared = [
            field
            for field in (layout.fields if len(rows) > 1 else ())
            if all(values.get(field.name) == first.get(field.name) for values, _ in rows)
        ]
        if all(field in shared or field.role in _TITLE_ROLES for field in layout.fields):
            shared = []
        self._add_row(first, layout, [field for field in shared if field.role != "answer"], False)
        for values, each in rows:
            self._add_row(values, each, [field for field in each.fields if field not in shared])
        self._add_row(first, layout, [field for field in shared if field.role == "answer"], False)

    def _add_row(
        self, values: Mapping[str, Any], layout: Layout, fields: list[Field], spoken: bool = True
    ) -> None:
        if not fields:
            return
        requester = person(values.get(layout.requester)) if layout.requester else ""
        if self._grouped and layout.row_keys and layout.requester in layout.row_keys.speaker:
            requester = ""  # The column names each message's author, not the ticket's.
        row = layout.row_keys.describe(values) if layout.row_keys and spoken else None
        found: list[tuple[Field, str | list[Message]]] = []
        for field in fields:
            value = values.get(field.name) or values.get(field.stand_in or field.name)
            messages = None if field.role in _TITLE_ROLES else thread(value, field.role)
            found.append((field, clean(value) if messages is None else messages))

        # Zendesk's description is a copy of the first comment, even of a private one.
        openings = {
            "".join(item[0].text.split()) for _, item in found if isinstance(item, list) and item
        }
        texts = [item for field, item in found if isinstance(item, str) and item]
        for field, item in found:
            if isinstance(item, list):
                for message in item:
                    message.private |= field.role == "private"
                    self._add_message(message, requester)
            elif not item or (openings and "".join(item.split()) in openings):
                continue
            elif field.role in _TITLE_ROLES:
                if item not in self._titles and texts.count(item) == 1:
                    self._titles.add(item)
                    self._add_field(field, item, layout)
                else:
                    texts.remove(item)
            elif row and field.role != "private" and self._speaks(row, field, found):
                row.text = item
                row.is_chat = "role" in values
                self._add_message(row, requester)
            else:
                self._add_field(field, item, layout)

    def _speaks(
        self, row: Message, field: Field, found: list[tuple[Field, str | list[Message]]]
    ) -> bool:
        """Whether this field is the message that the row's speaker and privacy describe."""
        bodies = [each for each, _ in found if each.role not in (*_TITLE_ROLES, "private")]
        return row.private or (
            bool(row.side or (row.author and self._grouped)) and field is bodies[-1]
        )

    def _add_field(self, field: Field, text: str, layout: Layout) -> None:
        self._has_fields |= field.role not in _TITLE_ROLES
        label = field.label if len(layout.fields) > 1 else ""
        self._parts.append((label, self._said.without_repeats(text)))

    def _add_message(self, message: Message, requester: str) -> None:
        self.lost += message.lost
        if not message.text:
            return
        if message.private and not self._include_notes:
            self.withheld += 1
            return
        if message.is_chat and message.side:
            self._has_user |= header_key(message.side) in ("user", "human")
            self._parts.append((message.side, message.text))
            return
        speaker = self._speaker(message, requester)
        if message.private:
            speaker = f"{speaker} (private note)" if speaker else "Private note"
        self._parts.append((speaker, self._said.without_repeats(message.text)))

    def _speaker(self, message: Message, requester: str) -> str:
        """A role, never a name."""
        if side := header_key(message.side):
            if not side.isascii():
                return message.side
            is_customer = side in VALUES["customer"] or (
                len(requester) > 0 and message.author == requester
            )
            return "Customer" if is_customer else "Agent" if side in VALUES["agent"] else "Bot"
        if not message.author:
            return ""
        if requester:
            return "Customer" if message.author == requester else "Agent"
        return f"Person {self._aliases.setdefault(message.author, len(self._aliases) + 1)}"


def plain_labels(layout: Layout) -> list[tuple[str, str]] | None:
    """Each column and what precedes its text, if `plain_text` can be tried on this layout."""
    if layout.row_keys or any(
        f.role in ("journal", "private") or f.stand_in for f in layout.fields
    ):
        return None
    return [(f.name, f"{f.label}: " if len(layout.fields) > 1 else "") for f in layout.fields]


def plain_text(values: Mapping[str, Any], labels: list[tuple[str, str]]) -> str | None:
    """The fast path: what `Draft` would write, or None if the row may need more than joining."""
    parts, texts = [], []
    for name, label in labels:
        text = values.get(name) or ""
        if type(text) is not str:
            return None
        if not (text := text.strip()):
            continue
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "<" in text or text in texts or may_quote(text) or may_be_special(text):
            return None
        texts.append(text)
        parts.append(label + text)
    return "\n".join(parts)
