"""Read saved emails (.eml, .mbox), each as its subject and body, without addresses or files."""

import email
import email.policy
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage
from email.utils import parseaddr, parsedate_to_datetime
from functools import lru_cache, partial
from typing import Any, cast

from jobmill.errors import InputError
from jobmill.files.decoding import decode
from jobmill.files.limits import MAX_ROW_CHARACTERS, TOO_LONG
from jobmill.files.notices import Notices, quoted
from jobmill.files.record import Origin, Record
from jobmill.files.sources import Source
from jobmill.files.values import to_text

_MOST_BYTES = 3 * MAX_ROW_CHARACTERS
_NEXT_MAIL = re.compile(rb"From \S+ +(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b")
_SAYS_NOTHING = ("", "us-ascii", "ascii", "unknown-8bit", "x-unknown")
_REPLY_PREFIX = re.compile(r"(?i)\A(?:(?:re|aw|sv|회신|답장|回复) ?[:：] *)+")
_WORD = re.compile(r"https?://\S+|([^\W\u3040-\u9fff]+|\w)")
_PLACEHOLDER = re.compile(r"(?i)html|mime|browser|mail (?:client|program|reader)|브라우저")
_HEADERS = HeaderRegistry()
_PLAIN_MULTIPART = re.compile(r'multipart/[a-z]+;\s*boundary="[\w=.:/+-]+"', re.ASCII)
_TRANSFER = "content-transfer-encoding"


def mail_records(
    source: Source, encoding: str | None, reply_column: str | None, notices: Notices
) -> Iterator[Record]:
    """`encoding` is for the text that declares none. `reply_column` asks for what links replies."""
    origin = Origin(source.name, "table")
    is_mailbox = source.suffix == ".mbox"
    policy = email.policy.default.clone(header_factory=lru_cache(256)(_parsed))
    for line, content in _mailbox(source) if is_mailbox else [(1, source.head(_MOST_BYTES + 1))]:
        record = Record({"subject": "", "body": ""}, origin, line)
        try:
            message = email.message_from_bytes(content.removeprefix(b"\xef\xbb\xbf"), policy=policy)
            if reply_column:
                record.values = _links(message, record.place, reply_column) | record.values
            elif "in-reply-to" in message:
                advice = "To join mails into conversations, pass --reply-column in-reply-to."
                notices.once(f"{record.place}: this mail is a reply. {advice}", key=advice)
            if len(content) > _MOST_BYTES:
                raise InputError(TOO_LONG)
            mail = _Mail(message, record.place, encoding, notices)
            subject = _REPLY_PREFIX.sub("", mail.subject()) if reply_column else mail.subject()
            record.values.update(subject=subject, body=mail.body(message))
        except InputError as error:
            record.failing(str(error))
        except (ValueError, HeaderParseError, RecursionError):
            record.failing("the email is damaged, or isn't in the encoding that it declares.")
        yield record


def _parsed(name: str, value: str) -> Any:
    """Parsing headers took most of the time, as `email` does it anew at each look. They are
    cached, but every mail has a boundary of its own, so a plain one is left as it is."""
    is_plain = name.lower() == "content-type" and _PLAIN_MULTIPART.fullmatch(value)
    return value if is_plain else _HEADERS(name, value)


def _mailbox(source: Source) -> Iterator[tuple[int, bytes]]:
    """Each mail, and the line on which it starts. The `mailbox` module reads only named files."""
    start, content, after_gap = 1, bytearray(), False
    source.data.seek(0)
    pieces = iter(partial(source.data.readline, _MOST_BYTES), b"")
    for number, line in enumerate((line for each in pieces for line in each.splitlines(True)), 1):
        if after_gap and _NEXT_MAIL.match(line):
            yield start, bytes(content)
            start, content = number, bytearray()
        if len(content) <= _MOST_BYTES:
            content += line[1:] if line.startswith(b">From ") else line
        after_gap = line.isspace()
    if content:
        yield start, bytes(content)


def _header(message: EmailMessage, wanted: str) -> str:
    """As it was written, on one line, with a character for each byte."""
    raw = next((value for name, value in message.raw_items() if name.lower() == wanted), "")
    return re.sub(r"[\r\n]", "", raw.encode(errors="surrogateescape").decode("latin-1"))


def _links(message: EmailMessage, place: str, reply_column: str) -> dict[str, str]:
    """References name every earlier mail, so that one missing mail splits no conversation."""
    date = _header(message, "date")
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(date).isoformat()
    earlier = f"{_header(message, 'references')} {_header(message, 'in-reply-to')}".strip()
    return {
        reply_column: earlier,
        "message-id": _header(message, "message-id").strip(" \t<>") or place,
        "date": date,
        "from": parseaddr(_header(message, "from"))[1],
    }


class _Mail:
    def __init__(
        self, message: EmailMessage, place: str, encoding: str | None, notices: Notices
    ) -> None:
        self._message, self._place, self._encoding = message, place, encoding
        self._notices = notices

    def subject(self) -> str:
        pieces = []
        for piece, label in decode_header(_header(self._message, "subject")):
            content = piece if isinstance(piece, bytes) else piece.encode("latin-1")
            is_utf8 = content.decode(errors="ignore").encode() == content and b"\x1b" not in content
            # Old mail programs write it as bare bytes, in the body's encoding.
            bare = "utf-8" if is_utf8 else next(filter(None, self._message.get_charsets()), "")
            pieces.append(self._decoded(content, (label or bare).partition("*")[0]))
        return "".join(pieces).strip()

    def body(self, part: EmailMessage) -> str:
        """All of the text: a photo can split it in two, and a forwarded mail belongs to it."""
        if part.is_multipart():
            inner = cast(list[EmailMessage], part.get_payload())
            if part.get_content_subtype() == "alternative":
                return self._fullest(inner)
            return "\n\n".join(filter(None, map(self.body, inner)))
        if transfer := part.get(_TRANSFER):
            # With a space or a semicolon after "base64", `email` would give the text undecoded.
            part.replace_header(_TRANSFER, transfer.cte)
        payload = part.get_payload(decode=True)
        is_text = part.get_content_type() in ("text/plain", "text/html")
        is_file = part.is_attachment() or part.get_filename()
        if not is_text or is_file or not isinstance(payload, bytes):
            return ""
        return self._decoded(payload, part.get_content_charset("")).strip()

    def _fullest(self, forms: list[EmailMessage]) -> str:
        """The plain form, unless it lacks most of what the HTML says."""
        forms = sorted(forms, key=lambda each: each.get_content_type() != "text/plain")
        texts = filter(None, map(self.body, forms))
        plain, html = next(texts, ""), next(texts, "")
        if (shown := to_text(html)).split() == plain.split():
            return plain
        ours, theirs = _words(plain), _words(shown)
        shared = len(ours & theirs)
        if 2 * shared >= len(theirs):
            return plain
        is_placeholder = len(plain) < 400 and _PLACEHOLDER.search(plain)
        return html if is_placeholder or 2 * shared >= len(ours) else f"{plain}\n\n{shown}"

    def _decoded(self, content: bytes, label: str) -> str:
        if label in _SAYS_NOTHING:
            source = Source(self._place, "", io.BytesIO(content))
            try:
                return decode(source, self._encoding, self._notices).head(len(content))
            except InputError:
                raise InputError(
                    "the email doesn't declare its encoding. Name it with --encoding."
                ) from None
        import turbohtml.detect  # noqa: F401 (It adds the codecs of browsers.)

        # Python mangles the underscores of this label, which Outlook writes for Korean.
        label = "euc-kr" if label.lower().startswith("ks_c_5601") else label
        with suppress(LookupError):
            if "\ufffd" not in (text := content.decode(f"whatwg-{label}")):
                return text
        try:  # Python knows some that browsers refuse, such as ISO-2022-KR, and says what is wrong.
            return content.decode(label)
        except LookupError:
            raise InputError(f"the email's encoding, {quoted([label])}, is unknown.") from None


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold())) - {""}
