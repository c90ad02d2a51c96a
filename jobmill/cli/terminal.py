"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from typing import Any

from jobmill.schemas.values import dollars as dollars
from jobmill.schemas.values import plural as plural

# Escape sequences and direction overrides in a ticket would otherwise steer the terminal.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class TimedOut(KeyboardInterrupt):
    """`--timeout` has run out."""


def plain(text: object, *, multiline: bool = False) -> str:
    """Untrusted text, made safe to print."""
    safe = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return safe if multiline else safe.replace("\n", " ")


def say(notice: str, *, multiline: bool = False) -> None:
    print(plain(notice, multiline=multiline), file=sys.stderr, flush=True)


def show(line: str = "", *, multiline: bool = False) -> None:
    _write(plain(line, multiline=multiline))


def show_json(value: Any, *, indent: int | None = None) -> None:
    """The value may be a pydantic model, or hold some."""
    text = json.dumps(
        value, ensure_ascii=False, indent=indent, default=lambda it: it.model_dump(mode="json")
    )
    _write(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def show_table(rows: list[list[str]]) -> None:
    """The first row is the header."""
    from rich.cells import cell_len

    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        _write("  ".join(padded).rstrip())


def _write(line: str) -> None:
    # As UTF-8 whatever the locale, so that Korean survives a pipe.
    sys.stdout.buffer.write(line.encode() + b"\n")
    if sys.stdout.line_buffering or sys.stderr.isatty():
        sys.stdout.buffer.flush()
