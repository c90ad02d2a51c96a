"""Which provider, model and fallbacks the settings name. Importing this loads no SDK."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from jobmill.errors import InputError
from jobmill.llm import local
from jobmill.settings import Settings, check_url

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_MODEL = "gpt-5.4-mini"
HUGGING_FACE_URL = "https://router.huggingface.co/v1"
HUGGING_FACE_MODEL = "Qwen/Qwen2.5-72B-Instruct"
LOCAL_SLOTS = 4
"""llama.cpp multiplies weights by four tokens at a time."""

Api = Literal["responses", "chat"]

_FALLBACK_FORM = (
    "Write each as: MODEL [url=URL] [key=KEY] [price=INPUT/OUTPUT] [api=chat|responses]"
)


@dataclass(frozen=True)
class Endpoint:
    label: str
    """Who sees the text, for people to read."""
    model: str
    api: Api = "chat"
    base_url: str = field(default="", repr=False)
    """Empty for the local model, whose server picks its address when it starts."""
    api_key: str = field(default="", repr=False)
    concurrency: int = 64
    """Slots for jobs. If it is set, or the model is local, also the most calls in flight."""
    timeout_seconds: float = 120
    takes_openai_variables: bool = True
    """False for a fallback on another server, which mustn't see the headers that they set."""
    price: tuple[float, float] | None = None
    """A fallback's own."""
    local_source: str = ""
    """Of a local model but the default. Two files of one name mustn't share cached results."""

    @property
    def is_local(self) -> bool:
        return not self.base_url

    @property
    def id(self) -> str:
        return server_id(self.base_url or quote(self.local_source, errors="replace"))

    @property
    def title(self) -> str:
        return f"{self.model} at {self.label}"

    @property
    def may_cut(self) -> bool:
        """Whether it might read part of a prompt that is too long, rather than refuse it."""
        return not self.is_local and self.label != "OpenAI"

    @property
    def is_azure(self) -> bool:
        return is_azure(self.base_url)


def is_azure(base_url: str) -> bool:
    return (urlsplit(base_url).hostname or "").endswith((".azure.com", ".azure.us", ".azure.cn"))


def label_of(base_url: str) -> str:
    host = urlsplit(base_url).netloc.rpartition("@")[2]
    return "OpenAI" if host == "api.openai.com" else host


def default_api(base_url: str) -> Api:
    return "responses" if label_of(base_url) == "OpenAI" else "chat"


def server_id(base_url: str) -> str:
    """Tells servers apart. It outlasts a new key, so it leaves out a login and a query."""
    parts = urlsplit(base_url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    address = f"{parts.hostname}:{port}{parts.path.rstrip('/')}"
    return hashlib.sha256(address.encode()).hexdigest()[:12]


def resolve_endpoint(settings: Settings) -> Endpoint:
    key = settings.openai_api_key.get_secret_value() if settings.openai_api_key else ""
    provider = settings.provider or ("openai" if key or settings.openai_base_url else "local")
    if provider == "local":
        return Endpoint(
            "this machine (local model)",
            local.model_name(settings.local_model),
            concurrency=settings.concurrency or LOCAL_SLOTS,
            timeout_seconds=settings.call_timeout_seconds or 1800,
            local_source="" if settings.local_model == local.DEFAULT else settings.local_model,
        )

    if provider == "huggingface":
        if not settings.hf_token:
            raise InputError("JOBMILL_PROVIDER is huggingface, but HF_TOKEN isn't set. Set it.")
        label, model = "Hugging Face", HUGGING_FACE_MODEL
        url, key = HUGGING_FACE_URL, settings.hf_token.get_secret_value()
    elif key or settings.openai_base_url:
        url, model = settings.openai_base_url or OPENAI_URL, OPENAI_MODEL
        label = label_of(url)
    else:
        raise InputError(
            "JOBMILL_PROVIDER is openai, but neither OPENAI_API_KEY nor OPENAI_BASE_URL is set. "
            "Set one of them."
        )
    return Endpoint(
        label,
        settings.model_name or model,
        settings.api or default_api(url),
        url,
        key,
        settings.concurrency or Endpoint.concurrency,
        settings.call_timeout_seconds or Endpoint.timeout_seconds,
    )


def prepare_model(settings: Settings) -> None:
    """Fetch the local model if it is the one to use, here where its progress can be seen."""
    if resolve_endpoint(settings).is_local:
        local.ensure_model(settings.local_model)


def resolve_fallbacks(settings: Settings) -> list[Endpoint]:
    fallbacks = []
    for number, entry in enumerate(settings.fallbacks, 1):
        try:
            fallbacks.append(_read_fallback(entry, resolve_endpoint(settings), settings))
        except ValueError as error:
            # The entry itself isn't quoted, since any word of it may be a key.
            message = f"Bad setting JOBMILL_FALLBACKS: fallback {number} {error}. {_FALLBACK_FORM}"
            raise InputError(message) from None
    return fallbacks


def _read_fallback(entry: str, first: Endpoint, settings: Settings) -> Endpoint:
    model, *words = entry.split()
    given: dict[str, Any] = {name: value for name, _, value in (w.partition("=") for w in words)}
    if "=" in model or "://" in model or len(model) > 300:
        raise ValueError("doesn't start with a model's name")
    if not given.keys() <= {"url", "key", "price", "api"} or len(given) < len(words):
        raise ValueError("has a word that is unknown or repeated")
    if empty := [name for name, value in given.items() if not value or value.startswith("$")]:
        raise ValueError(f"has no {empty[0]} (in .env, a variable is written ${{NAME}})")
    if not entry.isprintable() or not given.get("key", "").isascii():
        raise ValueError("has a character that no name or key has")
    if given.get("api", "chat") not in ("chat", "responses"):
        raise ValueError("has an unknown api")
    if url := given.get("url"):
        try:
            check_url(url, ("http", "https"), "http://localhost:8000/v1")
        except ValueError as error:
            raise ValueError(f"has a url that {error}") from None
    elif first.is_local:
        raise ValueError("needs a url, as only the local model runs here")
    if url and server_id(url) != first.id:
        first = Endpoint(
            label_of(url),
            model,
            default_api(url),
            url,
            concurrency=settings.concurrency or Endpoint.concurrency,
            timeout_seconds=settings.call_timeout_seconds or Endpoint.timeout_seconds,
            takes_openai_variables=False,
        )
    return replace(
        first,
        model=model,
        base_url=url or first.base_url,
        api=given.get("api", first.api),
        api_key=given.get("key", first.api_key),
        price=_price(given["price"]) if "price" in given else None,
    )


def _price(text: str) -> tuple[float, float]:
    problem = ValueError("has a price that isn't two numbers, such as 0.15/0.6")
    try:
        read, written = map(float, text.split("/"))
    except ValueError:
        raise problem from None
    if not (0 <= read < math.inf and 0 <= written < math.inf):
        raise problem
    return read, written
