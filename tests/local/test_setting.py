import json
import re
import subprocess
import sys

import gguf
import numpy as np
import pytest

from jobmill.errors import InputError
from jobmill.llm.endpoint import resolve_endpoint
from jobmill.llm.local import (
    HubModel,
    ensure_model,
    language_warning,
    model_name,
    parse,
)
from jobmill.settings import Settings
from tests.support.mill import tickets

ENGLISH_ONLY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SCALES = {
    "attention_multiplier": 0.5,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.25,
    "logits_scaling": 8.0,
}


@pytest.fixture
def refusal(embedded):
    """What a command says as it exits 2, given JOBMILL_LOCAL_MODEL and no provider."""

    def refusal(spec):
        env = {"OPENAI_API_KEY": None, "OPENAI_BASE_URL": None, "JOBMILL_LOCAL_MODEL": spec}
        file = embedded.write("in.jsonl", tickets(1))
        return embedded.invoke("summarize", file, env=env, expect=2).stderr

    return refusal


@pytest.mark.parametrize(
    ("spec", "choice"),
    [
        ("acme/tiny", None),
        ("https://huggingface.co/acme/tiny/", None),
        ("acme/tiny:Q8_0", "Q8_0"),
        ("acme/tiny/q4/tiny.gguf", "q4/tiny.gguf"),
        ("https://huggingface.co/acme/tiny/blob/main/tiny.gguf", "tiny.gguf"),
    ],
)
def test_ways_to_name_a_hub_model(spec, choice):
    assert parse(spec) == HubModel("acme/tiny", choice)


def test_a_file_or_its_folder_is_used_where_it_is(tmp_path):
    file = tmp_path / "내 모델.gguf"
    file.write_bytes(b"GGUF")
    assert ensure_model(str(file)) == ensure_model(str(tmp_path)) == file
    assert model_name(str(file)) == "내 모델"


@pytest.mark.parametrize("spec", [" ", "tiny", "models/typo.gguf", "/no/such", "~nobody-/x"])
def test_a_missing_file_is_not_looked_for_on_the_hub(refusal, spec):
    assert "no such file" in refusal(spec)


@pytest.mark.parametrize("spec", ["", "a\0"])
def test_nor_is_a_name_that_only_a_program_could_give(spec):
    with pytest.raises(InputError, match="no such file"):
        parse(spec)


def test_what_is_no_model_is_refused(refusal, tmp_path):
    (tmp_path / "notes.txt").write_text("Hello")
    assert "not a GGUF file" in refusal(tmp_path / "notes.txt")
    assert "holds no" in refusal(tmp_path)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model of one tensor, whose row i holds the number i."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    sizes = ["vocab_size", "max_position_embeddings", "num_hidden_layers", "intermediate_size"]
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2, "hidden_size": 32}
    others = {"rms_norm_eps": 1e-5, "rope_theta": 1e4, "bos_token_id": 0, "eos_token_id": 0}
    files = {
        "config.json": {"model_type": "llama", **dict.fromkeys(sizes, 1), **heads, **others},
        "tokenizer_config.json": {"chat_template": "{{ messages }}"},
        "tokenizer.json": {
            "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
            "model": {"vocab": {"a": 0}, "merges": [["a", "a"]]},
            "added_tokens": [],
        },
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    write_tensor(tmp_path, "self_attn.k_proj", [8, 32])
    return tmp_path


def write_tensor(folder, name, shape):
    data = np.arange(8, dtype="<f2").repeat(32).tobytes()
    entry = {"dtype": "F16", "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({f"model.layers.0.{name}.weight": entry}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


def as_granite(folder, **config):
    for name, changes in {
        "config.json": config | SCALES,
        "tokenizer.json": {"pre_tokenizer": {"type": "ByteLevel"}},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return gguf.GGUFReader(ensure_model(str(folder)))


def test_a_folder_is_converted_with_rotary_pairs_side_by_side(folder):
    (tensor,) = gguf.GGUFReader(ensure_model(str(folder))).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert tensor.name == "blk.0.attn_k.weight"
    assert rows[:, 0].round().tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


def test_granite_keeps_its_architecture_scales_and_splitter(folder):
    fields = as_granite(folder, model_type="granite").fields

    names = ["attention.scale", "embedding_scale", "residual_scale", "logit_scale"]
    assert [fields[f"granite.{name}"].contents() for name in names] == list(SCALES.values())
    assert fields["general.architecture"].contents() == "granite"
    assert fields["tokenizer.ggml.pre"].contents() == "refact"


def test_each_experts_joined_matrix_is_parted_into_its_gate_and_its_input(folder):
    write_tensor(folder, "block_sparse_moe.input_linear", [2, 4, 32])

    model = as_granite(folder, model_type="granitemoe", num_local_experts=2, num_experts_per_tok=1)

    rows = {it.name: gguf.dequantize(it.data, it.tensor_type)[..., 0] for it in model.tensors}
    assert {name: each.round().tolist() for name, each in rows.items()} == {
        "blk.0.ffn_gate_exps.weight": [[0, 1], [4, 5]],
        "blk.0.ffn_up_exps.weight": [[2, 3], [6, 7]],
    }
    assert model.fields["granitemoe.expert_used_count"].contents() == 1


def test_local_models_of_one_name_share_no_cached_results():
    specs = "./a/model.gguf", "./b/model.gguf", "one/model", "other/model"

    endpoints = [resolve_endpoint(Settings(provider="local", local_model=it)) for it in specs]

    assert {it.model for it in endpoints} == {"model"} and len({it.id for it in endpoints}) == 4


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_cut_off_weights_are_refused_and_leave_no_model_behind(refusal, folder, kept):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    assert "damaged" in refusal(folder)
    assert {file.suffix for file in (folder / "cache/jobmill/models").iterdir()} <= {".lock"}


def test_without_the_extra_the_error_names_both_ways_forward(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert re.search(r"OPENAI_API_KEY.*\[local\]", refusal(None))


def test_importing_loads_nothing_heavy():
    program = "import sys, jobmill.llm.local, jobmill.kinds.summarize.prompt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numpy", "gguf", "xllamacpp", "huggingface_hub", "openai"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    "sample",
    [
        "Galaxy Buds 환불해 주세요",
        "Bonjour, je ne peux pas me connecter.",
        "Ich kann mich nicht anmelden.",
        "Hola, mi pedido no ha llegado.",
        "Мой заказ не пришёл.",
    ],
)
def test_other_languages_get_a_warning_on_an_english_only_model(sample):
    assert "English" in language_warning(ENGLISH_ONLY, sample)
    assert language_warning("acme/multilingual-GGUF", sample) is None


@pytest.mark.parametrize(
    "sample", ["", "Refund pls", "The café in Los Angeles charged me €5 twice. Thanks, José 😡"]
)
def test_english_gets_no_warning(sample):
    assert language_warning(ENGLISH_ONLY, sample) is None
