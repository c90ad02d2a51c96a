"""The local model: reading JOBMILL_LOCAL_MODEL, and keeping its GGUF file.

Importing this loads nothing heavy.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from jobmill.errors import InputError, JobmillError
from jobmill.llm.languages import likely_language
from jobmill.settings import Settings

DEFAULT: str = Settings.model_fields["local_model"].default
_HUB = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/|hf://)?(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?::|/(?:(?:blob|resolve)/main/)?)(?P<choice>\w[\w./+-]{0,200})?)?",
    re.ASCII,
)

_MODULES = ("xllamacpp", "gguf", "numpy", "huggingface_hub", "filelock")


@dataclass(frozen=True)
class HubModel:
    repo: str
    choice: str | None
    """A GGUF file of the repo, or a part of its name such as `Q4_K_M`."""


def parse(spec: str) -> Path | HubModel:
    spec = spec.strip()
    path = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path's own raises for an unknown user)
    if spec and os.path.exists(path):  # noqa: PTH110 (Path's own raises for a long name)
        return path.absolute()
    hub = _HUB.fullmatch(spec)
    if hub and not hub["repo"].endswith(".gguf"):
        return HubModel(hub["repo"], hub["choice"])
    raise InputError(
        f"JOBMILL_LOCAL_MODEL is {spec[:200]!r}, but there is no such file. Give the path of a"
        f" GGUF file, or a Hugging Face repo such as {DEFAULT}."
    )


def model_name(spec: str) -> str:
    """The model's name in notices and records, without its owner or folder."""
    spec = spec.strip().rstrip("/")
    return spec.rpartition("/")[2].removesuffix(".gguf") or spec


def has_extra() -> bool:
    return all(map(find_spec, _MODULES))


def require_extra() -> None:
    if not has_extra():
        raise InputError(
            "There is no model to use. Either set OPENAI_API_KEY (or OPENAI_BASE_URL for a"
            " compatible server), or install the local model's extra from jobmill's source folder:"
            " pip install '/path/to/jobmill[local]'"
        )


def language_warning(spec: str, sample: str) -> str | None:
    """One line for the user, if an English-only model is about to read another language."""
    name = model_name(spec)
    if "smollm2" not in name.lower():
        return None
    of_lines = set(map(likely_language, sample.splitlines()))
    if likely_language(sample) == "English" and of_lines <= {"English", None}:
        return None
    return (
        f"{name} writes English only, and some of this text is in another language."
        " For usable summaries, unset JOBMILL_LOCAL_MODEL: the default model is multilingual."
    )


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
        from jobmill.llm.model_files import choose_gguf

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
    from jobmill.llm.model_files import download

    found = download(model.repo, model.choice, say)
    if found.is_dir():
        _convert(found, target)
    else:
        target.symlink_to(_checked(found))


def _convert(folder: Path, target: Path) -> None:
    from jobmill.llm.model_files import convert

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
