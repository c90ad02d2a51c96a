"""Checking that the `local` extra is installed."""

from importlib.util import find_spec

from jobmill.errors import InputError

_MODULES = ("xllamacpp", "gguf", "numpy", "huggingface_hub", "filelock")


def require_extra() -> None:
    if not all(map(find_spec, _MODULES)):
        raise InputError(
            "There is no model to use. Either set OPENAI_API_KEY (or OPENAI_BASE_URL for a"
            " compatible server), or install the local model's extra from jobmill's source folder:"
            " pip install '/path/to/jobmill[local]'"
        )
