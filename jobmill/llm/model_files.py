"""Making the local model's GGUF file: downloading it from the Hugging Face Hub, or converting it.

Safetensors are converted a block of rows at a time, without torch. This needs the `local` extra.
"""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub as hub
import numpy as np
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray

from jobmill.errors import InputError, JobmillError, UnavailableError

_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_PREFERRED = ("q4_k_m", "q4_0", "q4", "q5", "q8_0")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_BLOCK_ROWS = 2048
_JOINED = "block_sparse_moe.input_linear.weight"
_SPLITTERS = {
    ("granite", "ByteLevel"): "refact",
    ("granitemoe", "ByteLevel"): "refact",
    ("llama", "Digits", "ByteLevel"): "smollm",
}
"""llama.cpp's name for how text is split before tokenizing, by architecture and steps."""


def download(repo: str, choice: str | None, say: Callable[[str], None]) -> Path:
    """Return a GGUF file, or else a folder of safetensors that can be converted."""
    try:
        return _download(repo, choice, say)
    except JobmillError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        if isinstance(error, OSError) and error.filename:
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"The Hugging Face Hub has no model {repo} that you may read. Check"
                " JOBMILL_LOCAL_MODEL, and set HF_TOKEN if the model is private or gated."
            ) from None
        reason = f"HTTP {status}" if status else getattr(error, "strerror", None)
        raise UnavailableError(
            f"Can't download {repo} ({reason or type(error).__name__}). Check the network"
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


def _download(repo: str, choice: str | None, say: Callable[[str], None]) -> Path:
    info = hub.model_info(repo, timeout=30)
    files = [file.rfilename for file in info.siblings or []]

    def fetch(name: str) -> Path:
        return Path(hub.hf_hub_download(repo, name, revision=info.sha, tqdm_class=Progress))

    def fetch_weights(names: list[str]) -> Path:
        plans = [hub.hf_hub_download(repo, n, revision=info.sha, dry_run=True) for n in names]
        if size := sum(plan.file_size or 0 for plan in plans if plan.will_download):
            amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
            say(f"Downloading the local model {repo}, once: {amount}.")
        paths = [fetch(name) for name in names]
        return paths[0]

    if names := choose_gguf(files, choice, repo):
        return fetch_weights(names)
    names = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not names or "config.json" not in files:
        raise InputError(
            f"{repo} holds no language model in GGUF or safetensors files."
            " Set JOBMILL_LOCAL_MODEL to a repo that does."
        )
    described = [fetch(name) for name in _DESCRIPTIONS if name in files]
    describe(described[0].parent, repo)  # Refuse before the large download.
    return fetch_weights(names).parent


@dataclass(frozen=True)
class Description:
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    chat_template: str
    splitter: str


@dataclass(frozen=True)
class _Tensor:
    name: str
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    half: int | None = None
    """Which of each expert's two matrices it is, where they are stored as one."""


def describe(folder: Path, name: str) -> Description:
    """Read what a model says of itself, and refuse one that would convert wrongly."""
    try:
        config, tokenizer, extras = (
            json.loads((folder / file).read_bytes())
            for file in ("config.json", "tokenizer.json", "tokenizer_config.json")
        )
        template = extras.get("chat_template")
        if (folder / "chat_template.jinja").exists():
            template = (folder / "chat_template.jinja").read_text("utf-8")
        splitting = tokenizer["pre_tokenizer"]
        steps = [step["type"] for step in splitting.get("pretokenizers", [splitting])]
        splitter = _SPLITTERS[config["model_type"], *steps]
        if isinstance(template, str) and not config.get("rope_scaling"):
            return Description(config, tokenizer, template, splitter)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(
        f"Can't convert {name}: jobmill converts the safetensors of Granite 3 and SmolLM2 only."
        " Set JOBMILL_LOCAL_MODEL to a GGUF build of it, whose repo usually ends in -GGUF."
    )


def convert(folder: Path, target: Path) -> None:
    model = describe(folder, str(folder))
    writer = gguf.GGUFWriter(target, model.config["model_type"])
    try:
        _add_shape(writer, model.config)
        _add_tokenizer(writer, model)
        _write_weights(writer, model.config, list(_tensors(folder)))
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"The model's files in {folder} are damaged or incomplete. Download them again."
        ) from None
    finally:
        writer.close()
    with target.open("rb") as file:
        os.fsync(file.fileno())


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    if config["model_type"] == "granitemoe":
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if config["model_type"].startswith("granite"):  # A Llama with four more constants.
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: Any, model: Description) -> None:
    pairs, added = model.tokenizer["model"], model.tokenizer["added_tokens"]
    texts = {number: text for text, number in pairs["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    kinds = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added
    }
    numbers = range(model.config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.splitter)
    writer.add_token_list([texts.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in numbers])
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in pairs["merges"]]
    )
    writer.add_bos_token_id(model.config["bos_token_id"])
    writer.add_eos_token_id(model.config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(model.chat_template)


def _tensors(folder: Path) -> Iterator[_Tensor]:
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(size, path.stat().st_size)))
        for name, entry in header.items():
            if not name.endswith(".weight"):
                continue
            place = path, 8 + size + entry["data_offsets"][0], entry["dtype"]
            if name.endswith(_JOINED):
                experts, rows, columns = entry["shape"]
                for half, part in enumerate(["gate", "up"]):
                    own = name.replace(_JOINED, f"mlp.experts.{part}_proj.weight")
                    yield _Tensor(own, *place, (experts, rows // 2, columns), half)
            else:
                yield _Tensor(name, *place, tuple(entry["shape"]))


def _write_weights(writer: Any, config: dict[str, Any], tensors: list[_Tensor]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor in tensors:
        kind = _precision(tensor, config)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        name = names[tensor.name.removesuffix(".weight")] + ".weight"
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    head_size = config["hidden_size"] // config["num_attention_heads"]
    for tensor in Progress(tensors, desc="Converting", unit=" tensors"):
        kind = _precision(tensor, config)
        data = np.concatenate([gguf.quantize(rows, kind) for rows in _blocks(tensor)])
        if tensor.name.endswith(("q_proj.weight", "k_proj.weight")):
            # Each head rotates row i with row i + half; llama.cpp wants such pairs side by side.
            order = np.arange(len(data)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
            data = data[order.ravel()]
        writer.write_tensor_data(data)


def _precision(tensor: _Tensor, config: dict[str, Any]) -> Any:
    """Four bits are twice as fast as eight, but too coarse for embeddings and tiny models."""
    kinds = gguf.GGMLQuantizationType
    if len(tensor.shape) == 1 or ".router." in tensor.name:
        return kinds.F32
    return kinds.Q4_0 if ".layers." in tensor.name and config["hidden_size"] >= 2048 else kinds.Q8_0


def _blocks(tensor: _Tensor) -> Iterator[NDArray[np.float32]]:
    shape = (tensor.shape[0], 1 if tensor.half is None else 2, *tensor.shape[1:])
    whole = np.memmap(tensor.file, _STORED_AS[tensor.dtype], "r", tensor.offset, shape)
    stored = whole[:, tensor.half or 0]
    for start in range(0, len(stored), _BLOCK_ROWS):
        rows = np.asarray(stored[start : start + _BLOCK_ROWS])
        if tensor.dtype == "BF16":  # The upper half of a float32.
            yield np.left_shift(rows, 16, dtype=np.uint32).view(np.float32)
        else:
            yield rows.astype(np.float32)


class Progress(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        self._in_log = not sys.stderr.isatty()
        seconds = 10 if self._in_log else 0.2
        options |= {"disable": False, "leave": False, "mininterval": seconds, "delay": seconds}
        super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self._in_log:
            return bool(super().display(msg, pos))
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False
