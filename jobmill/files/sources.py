"""Turn what the user named (files, folders, archives, standard input) into seekable bytes."""

import gzip
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from jobmill.errors import InputError
from jobmill.files import limits
from jobmill.files.notices import Notices, printable

STDIN = "-"
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".psv"})
JSON_LINES_SUFFIXES = frozenset({".jsonl", ".ndjson"})
JSON_SUFFIXES = JSON_LINES_SUFFIXES | {".json"}
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"})
MAIL_SUFFIXES = frozenset({".eml", ".mbox"})
_READABLE = (
    TABLE_SUFFIXES
    | JSON_SUFFIXES
    | WORKBOOK_SUFFIXES
    | MAIL_SUFFIXES
    | {".parquet", ".txt", ".md", ".zip"}
)
_CHUNK = 2**20

# RuntimeError: zipfile's word for a password, and for a compression method it lacks.
UNPACK_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class OpenFile:
    """A file that has no path, such as an upload. It can have one reader at a time."""

    name: str
    file: IO[bytes]

    def __str__(self) -> str:
        return self.name


Readable = str | Path | OpenFile


@dataclass(frozen=True)
class Source:
    name: str
    suffix: str
    data: IO[bytes]

    def head(self, size: int) -> bytes:
        self.data.seek(0)
        head = self.data.read(size)
        self.data.seek(0)
        return head

    @property
    def size(self) -> int:
        return self.data.seek(0, os.SEEK_END)


def files_of(source: Readable, notices: Notices) -> list[Readable]:
    """The source itself or, for a folder, the readable files under it in order of name."""
    if isinstance(source, OpenFile):
        return [source]
    if str(source) == STDIN or not os.path.isdir(source):  # noqa: PTH112 (never raises)
        return [source]

    def refuse(error: OSError) -> None:
        raise _unreadable(str(error.filename), error)

    found: list[Readable] = []
    for folder, folders, names in os.walk(source, onerror=refuse):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for link in (Path(folder, name) for name in folders if Path(folder, name).is_symlink()):
            notices("files passed over", f"{link}: passed over, as it is a link to a folder.")
        paths = (Path(folder, name) for name in sorted(names) if not _is_hidden(name))
        found += (path for path in paths if _is_readable(str(path), notices))
    if not found:
        raise InputError(
            f"{printable(str(source))} holds no CSV, TSV, Excel, JSON or text file. "
            "Name a file, or another folder."
        )
    return found


def open_sources(source: Readable, notices: Notices) -> Generator[Source, None, None]:
    """Yield the file unpacked, or each file in it if it is a zip archive."""
    name = "standard input" if str(source) == STDIN else printable(str(source))
    try:
        with _open(source) as data:
            packed = Source(name, _suffix(name), data)
            if packed.head(2) == b"\x1f\x8b":
                limit = limits.unpack_limit(packed.size)
                data.seek(0)
                with gzip.open(data) as stream, _spool(name, stream, limit) as unpacked:
                    yield Source(name, packed.suffix, unpacked)
            elif packed.head(4) == b"PK\x03\x04" and not _is_document(packed):
                yield from _members(packed, notices)
            else:
                yield packed
    except UNPACK_ERRORS as error:
        raise damaged(name, error) from None
    except OSError as error:
        raise _unreadable(name, error) from None


def damaged(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} is damaged, cut short or locked with a password ({printable(str(error))[:200]}). "
        "Export or download it again."
    )


def check_unpacked_size(source: Source, archive: zipfile.ZipFile) -> int:
    """zipfile never reads past a member's declared size, so the declared sizes can be trusted."""
    size = sum(member.file_size for member in archive.infolist())
    if size > (limit := limits.unpack_limit(source.size)):
        raise _too_large(source.name, limit)
    return size


def _open(source: Readable) -> IO[bytes]:
    if isinstance(source, OpenFile):
        return os.fdopen(os.dup(source.file.fileno()), "rb")
    if str(source) == STDIN:
        if sys.stdin is None:
            raise InputError("Standard input is closed. Name a file instead.")
        return _spool(STDIN, sys.stdin.buffer)
    data = Path(source).open("rb")  # noqa: SIM115
    if Path(source).is_file():
        return data
    with data:
        return _spool(str(source), data)


def _spool(name: str, stream: IO[bytes] | gzip.GzipFile, limit: int = sys.maxsize) -> IO[bytes]:
    """A copy that can be read again, as a pipe or an archive's member can't."""
    copy = tempfile.SpooledTemporaryFile(_CHUNK)  # noqa: SIM115
    try:
        while chunk := stream.read(_CHUNK):
            copy.write(chunk)
            if copy.tell() > limit:
                raise _too_large(name, limit)
    except BaseException:
        copy.close()
        raise
    return copy


def _is_document(source: Source) -> bool:
    with zipfile.ZipFile(source.data) as archive:
        return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())


def _members(source: Source, notices: Notices) -> Iterator[Source]:
    with zipfile.ZipFile(source.data) as archive:
        limit = check_unpacked_size(source, archive)
        members = [
            (name, member)
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
            if not member.is_dir() and not any(map(_is_hidden, member.filename.split("/")))
            if _is_readable(name := f"{source.name}/{printable(member.filename)}", notices)
        ]
        if not members:
            raise InputError(f"{source.name} holds no CSV, TSV, Excel, JSON or text file.")
        for name, member in members:
            with archive.open(member) as stream, _spool(name, stream, limit) as unpacked:
                yield Source(name, _suffix(name), unpacked)


def _suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _is_readable(name: str, notices: Notices) -> bool:
    if _suffix(name) in _READABLE:
        return True
    notices("files passed over", f"{name}: passed over, as it is no table, JSON or text file.")
    return False


def _too_large(name: str, limit: int) -> InputError:
    return InputError(
        f"{name} unpacks to more than {limit // 2**20:,} MB, which is over "
        f"{limits.MAX_UNPACK_RATIO} times its size. If you trust it, unpack it first, "
        "or save it as CSV."
    )


def _unreadable(name: str, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{name} does not exist. Check the path.")
    return InputError(f"{name} can't be read: {error.strerror or error}.")
