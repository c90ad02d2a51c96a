"""Downloading a model from the Hugging Face Hub, into the hub client's own cache."""

import re
from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from jobmill.errors import InputError, JobmillError, UnavailableError
from jobmill.llm.local.progress import Progress
from jobmill.llm.local.spec import HubModel

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_PREFERRED = ("q4_k_m", "q4_0", "q4", "q5", "q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def download(model: HubModel, say: Callable[[str], None]) -> Path:
    """Return a GGUF file, or else a folder of safetensors that can be converted."""
    try:
        return _download(model, say)
    except JobmillError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        if isinstance(error, OSError) and error.filename:
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"The Hugging Face Hub has no model {model.repo} that you may read. Check"
                " JOBMILL_LOCAL_MODEL, and set HF_TOKEN if the model is private or gated."
            ) from None
        reason = f"HTTP {status}" if status else getattr(error, "strerror", None)
        raise UnavailableError(
            f"Can't download {model.repo} ({reason or type(error).__name__}). Check the network"
            " and the free disk space and run this again, or set JOBMILL_LOCAL_MODEL to a GGUF"
            " file on this machine."
        ) from None


def choose_gguf(files: list[str], choice: str | None, place: str) -> list[str]:
    """The files of one GGUF model among these, or none if there is no GGUF file."""
    models = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    if choice:
        matching = [file for file in models if choice.lower() in file.lower()]
        if not matching:
            raise InputError(
                f"{place} has no GGUF file that matches {choice!r}. It has:"
                f" {', '.join(models) or 'none'}. Correct JOBMILL_LOCAL_MODEL."
            )
        best = min(matching, key=len)
    elif models:
        ranked = (file for kind in _PREFERRED for file in models if kind in file.lower())
        best = next(ranked, models[0])
    else:
        return []
    return [file for file in models if _SHARD.sub("", file) == _SHARD.sub("", best)]


def _download(model: HubModel, say: Callable[[str], None]) -> Path:
    info = hub.model_info(model.repo, timeout=30)
    files = [file.rfilename for file in info.siblings or []]

    def fetch(name: str) -> Path:
        return Path(hub.hf_hub_download(model.repo, name, revision=info.sha, tqdm_class=Progress))

    def fetch_weights(names: list[str]) -> Path:
        plans = [hub.hf_hub_download(model.repo, n, revision=info.sha, dry_run=True) for n in names]
        if size := sum(plan.file_size or 0 for plan in plans if plan.will_download):
            amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
            say(f"Downloading the local model {model.repo}, once: {amount}.")
        paths = [fetch(name) for name in names]
        return paths[0]

    if names := choose_gguf(files, model.choice, model.repo):
        return fetch_weights(names)
    names = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not names or "config.json" not in files:
        raise InputError(
            f"{model.repo} holds no language model in GGUF or safetensors files."
            " Set JOBMILL_LOCAL_MODEL to a repo that does."
        )
    from jobmill.llm.local.convert import describe

    described = [fetch(name) for name in _DESCRIPTIONS if name in files]
    describe(described[0].parent, model.repo)  # Refuse before the large download.
    return fetch_weights(names).parent
