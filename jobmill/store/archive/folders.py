"""Where the archive's files go: a local folder, or any fsspec URL."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote

from jobmill.errors import InputError

OLD_VERSIONS = "old-versions/"
"""Starts the name, `old-versions/<id>/<name>`, under which a bucket's old version of a file is
read and removed."""
MARKER, WRITE_CHECK = "archive.json", ".write-check"
TEAMS = "teams/"
"""Lies in the default team's folder, and holds the other teams'."""

_PAGE_ENDS = "KeyMarker", "VersionIdMarker"


class Folder(Protocol):
    """Names are relative and use slashes. A failure is an OSError."""

    def write(self, name: str, content: bytes, *, replace: bool = True) -> None:
        """Return once the file is durable. Readers see all of it or nothing."""

    def read(self, name: str) -> bytes: ...

    def find(self, pattern: str) -> list[str]: ...

    def sizes(self, pattern: str) -> dict[str, int]:
        """Of the files that `find` gives, in bytes."""

    def list_top(self) -> list[str]:
        """The files and folders at its top, sorted."""

    def remove(self, name: str) -> None:
        """If it is there."""

    def find_drafts(self, folders: str = "*/*") -> list[str]:
        """What killed writers left. A live one whose draft is removed just writes it again."""

    def old_versions(self) -> list[str]:
        """What it has kept of files that were replaced or deleted, but for other teams'."""


def open_folder(location: str, below: str = "") -> Folder:
    if "://" not in location or location.startswith("file://"):
        return LocalFolder(Path(location.removeprefix("file://")).expanduser() / below)
    return RemoteFolder(location, below)


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, content: bytes, *, replace: bool = True) -> None:
        path = self._root / name
        _make_folder(path.parent)
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            try:
                (os.replace if replace else os.link)(draft, path)
            except FileNotFoundError:  # It was taken for a dead writer's draft.
                self.write(name, content, replace=replace)
        finally:
            draft.unlink(missing_ok=True)
        _sync(path.parent)

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def find(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self._root).as_posix() for path in self._root.glob(pattern))

    def sizes(self, pattern: str) -> dict[str, int]:
        return {name: (self._root / name).stat().st_size for name in self.find(pattern)}

    def list_top(self) -> list[str]:
        return self.find("*")

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            (self._root / name).unlink()
            _sync((self._root / name).parent)

    def find_drafts(self, folders: str = "*/*") -> list[str]:
        return self.find(f"{folders}/.*.part")

    def old_versions(self) -> list[str]:
        return []


class RemoteFolder:
    """An object store, where a single upload is already atomic."""

    def __init__(self, url: str, below: str) -> None:
        import fsspec

        try:
            self._files, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(
                f"Bad setting JOBMILL_ARCHIVE_URL: {error}. For s3://, install the `s3` extra."
            ) from None
        self._root = root.rstrip("/") + "/" + below

    def write(self, name: str, content: bytes, *, replace: bool = True) -> None:
        mode = "overwrite" if replace else "create"
        with _as_os_error():
            self._files.pipe_file(self._root + name, content, mode=mode)

    def read(self, name: str) -> bytes:
        with _as_os_error():
            if version := self._version(name):
                path = f"{version['Bucket']}/{version['Key']}"
                return bytes(self._files.cat_file(path, version_id=version["VersionId"]))
            return bytes(self._files.cat_file(self._root + name))

    def find(self, pattern: str) -> list[str]:
        return sorted(self.sizes(pattern))

    def sizes(self, pattern: str) -> dict[str, int]:
        # fsspec's glob makes a request for each folder, and reads the root as a pattern too.
        parts = pattern.split("/")
        fixed = takewhile(lambda part: not set(part) & set("*?["), parts[:-1])
        with _as_os_error():
            found = self._files.find(self._root + "/".join(fixed), detail=True)
        sizes = {path.removeprefix(self._root): about["size"] for path, about in found.items()}
        return {
            name: size
            for name, size in sizes.items()
            if name.count("/") == len(parts) - 1 and all(map(fnmatchcase, name.split("/"), parts))
        }

    def list_top(self) -> list[str]:
        with suppress(FileNotFoundError), _as_os_error():
            paths = self._files.ls(self._root, detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), _as_os_error():
            if version := self._version(name):
                self._files.call_s3("delete_object", **version)
            else:
                self._files.rm_file(self._root + name)

    def find_drafts(self, folders: str = "*/*") -> list[str]:
        return []  # An upload that is cut short leaves no object.

    def old_versions(self) -> list[str]:
        if "s3" not in self._files.protocol:
            return []
        try:
            with _as_os_error():
                return list(self._list_old_versions())
        except OSError:
            # Most buckets keep none, and need no right to list them. Any file's headers tell.
            if self._is_versioned():
                raise
            return []

    def _list_old_versions(self) -> Iterator[str]:
        bucket, _, prefix = self._root.partition("/")
        page: dict[str, Any] = {"IsTruncated": True}
        while page.get("IsTruncated"):
            after = {m: page[f"Next{m}"] for m in _PAGE_ENDS if page.get(f"Next{m}")}
            page = self._files.call_s3(
                "list_object_versions", Bucket=bucket, Prefix=prefix, **after
            )
            for version in page.get("Versions", ()):
                name = version["Key"].removeprefix(prefix)
                if not (version["IsLatest"] or name.startswith(TEAMS)):
                    yield f"{OLD_VERSIONS}{quote(version['VersionId'], safe='')}/{name}"

    def _is_versioned(self) -> bool:
        bucket, _, prefix = self._root.partition("/")
        for name in WRITE_CHECK, MARKER:
            with suppress(FileNotFoundError), _as_os_error():
                head = self._files.call_s3("head_object", Bucket=bucket, Key=prefix + name)
                if head.get("VersionId", "null") != "null":
                    return True
        return False

    def _version(self, name: str) -> dict[str, str] | None:
        if not name.startswith(OLD_VERSIONS):
            return None
        (bucket, _, prefix), (_, id_, name) = self._root.partition("/"), name.split("/", 2)
        return {"Bucket": bucket, "Key": prefix + name, "VersionId": unquote(id_)}


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Each fsspec backend has connection errors of its own."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
