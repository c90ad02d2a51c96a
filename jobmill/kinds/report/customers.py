"""Whose voice a ticket is, so that a change is one among customers and not only among tickets.

A voice is a number. An even one is a digest of a customer, and an odd one of a text.
"""

import re
import string
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jobmill.errors import InputError
from jobmill.files.date_column import cell, column_named
from jobmill.files.notices import quoted
from jobmill.files.record import header_key
from jobmill.files.vocabulary import VALUES, with_role
from jobmill.kinds.report.matching import digest
from jobmill.schemas.text import normal_form

UNKNOWN = 0
"""Such a ticket is a voice of its own."""
NOBODY = 1
"""Of spam and automatic replies."""

NO_COLUMN = "none"
"""As the name of the customers' column."""

SHORTEST_TEXT = 48
"""In bytes. Many people write "I can't log in"."""
SKETCH = 8
"""Texts are near-identical if they agree on so many of their words, chosen by their hashes."""

_PLAIN = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation)).lower()
_REPLY_MARKS = frozenset({b"re", b"fw", b"fwd", b"aw"})
_ADDRESS = re.compile(r"<([^<>\s]+@[^<>\s]+)>")
_RELAY = re.compile(r"(no|do-?not)[-_.]?reply\b")
_AUTOMATIC_TEXT = re.compile(
    r"^(\w+: )?("
    r"(automatic reply|auto[- ]?(reply|response)|out of (the )?office( \w+)?|undeliverable"
    r"|automatische antwort|réponse automatique|respuesta automática|자동 ?(회신|응답|답장)) ?:"
    r"|[\[(](spam|auto[- ]?reply|광고|자동 ?(회신|응답)|부재중)[\])]"
    r"|delivery status notification \(|this is an automat\w+ (reply|response)"
    r"|i(['’]m| am| will be) (currently )?out of (the )?office (until|from|with)"
    r")",
    re.IGNORECASE | re.MULTILINE,
)
# "Spam filter lets spam through" is a customer's problem, so only a few forms of phrase count.
_AUTOMATIC_PHRASE = re.compile(
    r"(?=.*(spam|unsolicited|advertisement|out.of.(the.)?office|auto\w*.?(reply|response)))"
    r"((spam|unsolicited|advertisement|advertising|promotion(al)?|marketing|sales|pitch|offer|seo"
    r"|crypto|casino|loan|services?|for|out|of|the|office|vacation|auto(matic|mated)?|reply"
    r"|response|notice|notification|e?mail|message)\W*)+"
    r"|unsolicited .*(offer|pitch|advertisement|promotion|solicitation)( for .*)?|.*sales pitch"
    r"|spam( e?mail| message)?(:| advertising| promoting| offering| selling| advertisement) .*",
    re.IGNORECASE,
)


class CustomerColumn:
    """Chosen by its name, in each file."""

    def __init__(
        self,
        rows: Sequence[Mapping[str, Any]],
        asked: str | None,
        series: str | None,
        notify: Callable[[str], None],
    ) -> None:
        self._asked, self._sample = asked, rows
        self._salt = f"{series}\n".encode(errors="replace")  # No two series can be matched up.
        self._among = lru_cache(64)(self._choose)
        names = tuple(dict.fromkeys(name for row in rows for name in row))
        self.name = self._among(names)
        if self.name:
            notify(f"Customers from {quoted([self.name])}, kept only as a hash.")
        elif asked and asked != NO_COLUMN:
            raise InputError(
                f"There is no column {quoted([asked])} for --customer-column. "
                f"The columns are: {quoted(names) or 'none'}."
            )

    def voice(self, row: Mapping[str, Any], text: str) -> int:
        if _AUTOMATIC_TEXT.search(text[:120]):
            return NOBODY
        name = self._among(tuple(row))
        if name and (customer := _customer(row[name])):
            return self._number(customer.encode(errors="replace")) * 2
        if len(written := text.encode(errors="replace")) < SHORTEST_TEXT:
            return UNKNOWN
        # A short number is a count or a time. A long one is an order, which tells people apart.
        words = set(written.translate(_PLAIN).split())
        words.difference_update(numbers := [*filter(bytes.isdigit, words)], _REPLY_MARKS)
        sketch = sorted(map(zlib.crc32, words))[:SKETCH]
        return self._number(repr([sketch, sorted(n for n in numbers if n[2:])]).encode()) * 2 + 1

    def _number(self, identity: bytes) -> int:
        return int.from_bytes(digest(self._salt + identity)[:4]) + 1

    def _choose(self, names: tuple[str, ...]) -> str | None:
        if self._asked:
            return None if self._asked == NO_COLUMN else column_named(self._asked, names)
        for name in with_role(names, "customer"):
            given = [_customer(row[name]) for row in self._sample if name in row]
            if not given or any(given):
                return name
        return None


def _customer(value: Any) -> str:
    """Alike however an export writes it. Empty for a placeholder, or a web form's address."""
    if isinstance(value, Mapping):
        value = value.get("id") or value.get("email") or value.get("name")
    text = normal_form("NFC", cell(value)).casefold().removesuffix(".0")
    text = found[1] if (found := _ADDRESS.search(text)) else text
    is_placeholder = not (key := header_key(text)) or key in VALUES["no_customer"]
    return "" if is_placeholder or _RELAY.match(text) else text


def voice_of(given: int, phrase: str) -> int:
    """Once the model has read the ticket."""
    return NOBODY if len(phrase) < 60 and _AUTOMATIC_PHRASE.fullmatch(phrase) else given


def better_voice(kept: int, given: int) -> int:
    """For a ticket that comes again, maybe in an export that lacks the customer."""
    return kept if kept == NOBODY or not given or (given % 2 and kept and not kept % 2) else given
