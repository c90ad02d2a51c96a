"""Warning that the default model is of use in English only."""

import re

from jobmill.llm.languages import script_sizes
from jobmill.llm.local.spec import model_name

_SAMPLE = 50_000
_ENGLISH = re.compile(
    r"\b(?:the|and|is|are|to|of|for|with|my|it|not|you|your|this|that|have|has|be|we|can|please)\b"
)
# Common words of French, German, Spanish, Portuguese, Italian, Dutch, Swedish, Polish, Turkish,
# Indonesian and Vietnamese that English doesn't share.
_OTHER = re.compile(
    r"\b(?:je|le|les|une|est|pas|vous|nous|pour|avec|mon|bonjour|merci|dans"
    r"|ich|und|der|das|nicht|ist|ein|eine|mit|meine?|bitte|wir|sie|für"
    r"|el|los|una|que|por|para|con|mi|hola|gracias|está|não|uma|meu|minha|você"
    r"|il|che|sono|della|mio|grazie|ik|het|een|niet|mijn|jag|och|inte|är"
    r"|nie|się|jest|bir|için|değil|saya|tidak|yang|tôi|không|của)\b"
)


def language_warning(spec: str, sample: str) -> str | None:
    """One line for the user, if an English-only model is about to read another language."""
    name = model_name(spec)
    if "smollm2" not in name.lower() or not _has_another_language(sample[:_SAMPLE].lower()):
        return None
    return (
        f"{name} is for trying things in English, and some of this text is in another language."
        " For usable summaries, set OPENAI_API_KEY, or JOBMILL_LOCAL_MODEL to a multilingual model."
    )


def _has_another_language(text: str) -> bool:
    sizes = script_sizes(text)
    latin = sizes.pop("Latin", 0)
    if sum(sizes.values()) > max(latin / 10, 4):
        return True
    return len(_OTHER.findall(text)) > max(len(_ENGLISH.findall(text)) / 5, 1)
