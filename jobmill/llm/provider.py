"""One attempt at one call, through the openai SDK with its own retries turned off."""

import asyncio
import re
from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace

import httpx2
import openai
import orjson

from jobmill.errors import BatchBlocked, JobmillError
from jobmill.llm import local, wire
from jobmill.llm.chat import Prompt
from jobmill.llm.endpoint import Endpoint
from jobmill.llm.failures import (
    Transient,
    advertised_limits,
    classify,
    status_within,
    unknown_model,
)
from jobmill.llm.transport import CALL_OPTIONS, MOST_REPLY_BYTES, ReplyTooLarge, client_for_calls
from jobmill.settings import Settings

HOSTED_CONTEXT_TOKENS = 100_000
LOCAL_CONTEXT_TOKENS = 4096
THINKING_TOKENS = 8000

# llama.cpp reads a chat template's marks as such even inside a message.
_CHAT_MARK = re.compile(r"<(?=[|｜]|/?s>|(?:start|end)_of_turn>)|\[(?=/?INST\])")

LimitsListener = Callable[[str, float | None, float | None], None]


@dataclass
class Quirks:
    """What a model has shown about itself. Learned, since lists of names go stale."""

    unsupported: Set[str] = field(default_factory=frozenset)
    thinking_tokens: int = 0


class Provider:
    """Belongs to one event loop, where all calls share its connection pool."""

    def __init__(self, settings: Settings, endpoint: Endpoint, on_limits: LimitsListener) -> None:
        self.endpoint = endpoint
        default_context = LOCAL_CONTEXT_TOKENS if endpoint.is_local else HOSTED_CONTEXT_TOKENS
        self.context_tokens = settings.context_tokens or default_context
        self._settings = settings
        self._on_limits = on_limits
        self._quirks: dict[str, Quirks] = {}
        self._client: openai.AsyncOpenAI | None = None
        self._root = ""
        """A whole address spares the SDK from joining one, and parsing it three times."""
        self._local_server: local.LocalServer | None = None
        self._starting = asyncio.Lock()

    def quirks(self, model: str) -> Quirks:
        if model not in self._quirks:
            thinks = self._settings.reasoning_effort not in (None, "none")
            self._quirks[model] = Quirks(thinking_tokens=THINKING_TOKENS if thinks else 0)
        return self._quirks[model]

    async def warm_up(self) -> None:
        """Setting up takes a moment, in which calls that were paced apart would bunch."""
        if self._client is None and not self.endpoint.is_local:
            await self._connect()

    async def send(
        self, model: str, prompt: Prompt, output_tokens: int, without: Set[str]
    ) -> wire.Reply:
        endpoint = self.endpoint
        if endpoint.is_local and model != endpoint.model:
            raise unknown_model(f"the worker has no key, and runs only {endpoint.model}")
        if endpoint.is_local:
            prompt = _without_chat_marks(prompt)
        client = self._client or await self._connect()
        effort = self._settings.reasoning_effort
        body = wire.request_body(endpoint.api, model, prompt, output_tokens, effort, without)
        try:
            # The SDK's own timeout starts afresh with every byte that arrives.
            async with asyncio.timeout(endpoint.timeout_seconds):
                response = await client.post(
                    self._root + wire.PATHS[endpoint.api],
                    cast_to=httpx2.Response,
                    content=orjson.dumps(body),
                    options=CALL_OPTIONS,
                )
        except openai.APIStatusError as error:
            headers = error.response.headers
            self._on_limits(model, *advertised_limits(headers))
            raise classify(error.status_code, error.body, headers, client.api_key) from None
        except TimeoutError:
            waited = f"{endpoint.timeout_seconds:g} s (JOBMILL_CALL_TIMEOUT_SECONDS)"
            raise Transient("timeout", f"The provider didn't answer in {waited}.") from None
        except openai.APIConnectionError as error:
            message = f"The connection to {endpoint.label} failed. {error.__cause__}".rstrip()
            raise Transient("connection_error", message) from None
        except ReplyTooLarge:
            message = f"The provider's reply was over {MOST_REPLY_BYTES // 10**6} MB."
            raise Transient("malformed_reply", message) from None
        self._on_limits(model, *advertised_limits(response.headers))
        try:
            answer = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            raise wire.malformed() from None
        if status := status_within(answer):
            raise classify(status, answer, response.headers, client.api_key)
        return wire.read_reply(endpoint.api, answer)

    async def close(self) -> None:
        if self._client:
            await self._client.close()
        if self._local_server:
            self._local_server.close()

    async def _connect(self) -> openai.AsyncOpenAI:
        """The local model is started by the first call that needs it."""
        async with self._starting:
            if self._client is None:
                url, key = self.endpoint.base_url, self.endpoint.api_key
                if self.endpoint.is_local:
                    server = self._local_server or await asyncio.to_thread(self._serve_locally)
                    self._local_server, url, key = server, server.base_url, server.api_key
                    self.context_tokens = min(self.context_tokens, server.context_tokens)
                self._client = client_for_calls(url, key, may_use_proxy=not self.endpoint.is_local)
                self._root = str(self._client.base_url).rstrip("/")
            return self._client

    def _serve_locally(self) -> local.LocalServer:
        try:
            local.require_extra()
            path = local.ensure_model(self._settings.local_model)
            return local.serve(path, self.endpoint.concurrency, self._settings.context_tokens)
        except JobmillError as error:
            raise BatchBlocked("local_model", str(error)) from None


def _without_chat_marks(prompt: Prompt) -> Prompt:
    messages = [m | {"content": _CHAT_MARK.sub(r"\g<0> ", m["content"])} for m in prompt.messages]
    return replace(prompt, messages=messages)
