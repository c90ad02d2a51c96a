"""Getting a model's GGUF file, and keeping it for the next run."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from jobmill.errors import InputError, JobmillError
from jobmill.llm.local.extra import require_extra
from jobmill.llm.local.spec import HubModel, model_name, parse


def ensure_model(spec: str) -> Path:
    """The model's GGUF file, downloaded and converted on first use."""
    require_extra()
    source = parse(spec)
    if isinstance(source, HubModel):
        return _cached(spec, repr(source), lambda target: _fetch(source, target))
    if source.is_dir():
        weights = sorted(source.glob("*.safetensors"))
        if weights:
            stamps = [(str(file), file.stat().st_mtime_ns) for file in weights]
            return _cached(spec, repr(stamps), lambda target: _convert(source, target))
        from jobmill.llm.local.hub import choose_gguf

        files = choose_gguf([file.name for file in source.iterdir()], None, str(source))
        if not files:
            raise InputError(
                f"{source} holds no .gguf or .safetensors file. Correct JOBMILL_LOCAL_MODEL."
            )
        return _checked(source / files[0])
    return _checked(source)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _cached(spec: str, identity: str, make: Callable[[Path], None]) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jobmill" / "models"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    target = folder.absolute() / f"{model_name(spec)[:50]}-{digest}.gguf"
    try:
        if not target.exists():
            _make_once(target, make)
    except OSError as error:
        raise JobmillError(
            f"Can't prepare the model in {folder}: {error.strerror or error}. Make room there,"
            " or set XDG_CACHE_HOME and HF_HOME to folders you can write."
        ) from None
    # The other files of a split model stand beside the link's target, not beside the link.
    return target.readlink() if target.is_symlink() else target


def _make_once(target: Path, make: Callable[[Path], None]) -> None:
    """One process makes the file, under another name until it is whole."""
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    lock = FileLock(target.with_suffix(".lock"))  # The system frees it if its holder is killed.
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("Waiting for another process that is preparing the local model.")
        lock.acquire()
    try:
        if not target.exists():
            partial.unlink(missing_ok=True)
            make(partial)
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
        lock.release()


def _fetch(model: HubModel, target: Path) -> None:
    from jobmill.llm.local.hub import download

    found = download(model, say)
    if found.is_dir():
        _convert(found, target)
    else:
        target.symlink_to(_checked(found))


def _convert(folder: Path, target: Path) -> None:
    from jobmill.llm.local.convert import convert

    say(f"Converting the model for the CPU, once, into {target.parent}")
    convert(folder, target)


def _checked(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return path.absolute()
        problem = "is not a GGUF file"
    except OSError as error:
        problem = f"can't be read ({error.strerror})"
    raise InputError(f"{path} {problem}. Set JOBMILL_LOCAL_MODEL to a GGUF file or a hub repo.")
