"""A model provider on loopback, speaking Chat Completions and the Responses API.

Every reply that it builds is checked against the openai SDK's own types.
"""

import asyncio
import inspect
import json
import threading
import time
from dataclasses import dataclass

from aiohttp import web
from openai.types import ErrorObject
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

SUMMARY = json.dumps({"summary": ["The customer has a problem.", "Support looked into it."]})


@dataclass
class Call:
    path: str
    body: dict
    headers: dict
    at: float
    request: web.Request

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        """The last message."""
        return self.messages[-1]["content"]

    @property
    def prompt(self):
        return "\n".join(message["content"] for message in self.messages)


def completion(call, text, *, cut_off=False, refusal=None, usage=None, headers=None, **more):
    """A successful HTTP reply in the API that was called.

    `usage` is the input and output tokens, then maybe those read from and written to the cache.
    `commentary` is a message before the answer. `failure` is the code of a response that failed.
    """
    counts = usage or (len(call.prompt) // 4 + 1, len(text) // 4 + 1)
    build = _response if call.path.endswith("/responses") else _chat_completion
    reply = build(call.body["model"], text, cut_off, refusal, (*counts, 0, 0)[:4], **more)
    return web.json_response(reply.to_dict(), headers=headers)


def error(status, message="It went wrong.", *, headers=None, **fields):
    body = {"message": message, "type": "api_error", **fields}
    if not isinstance(fields.get("code"), int):  # Routers give an HTTP status there.
        checked(ErrorObject, body)
    return web.json_response({"error": body}, status=status, headers=headers)


def is_probe(call):
    return call.text.endswith("Reply with OK.")


def rejecting(message="It went wrong."):
    """The replies of a provider that works, and rejects every job for its text."""
    return lambda call: "OK" if is_probe(call) else error(400, message)


def _chat_completion(model, text, cut_off, refusal, counts):
    read, written, cache_read, cache_write = counts
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": "length" if cut_off else "stop"}
    usage = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": cache_read, "cache_write_tokens": cache_write},
    }
    body = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model}
    return checked(ChatCompletion, body | {"choices": [choice], "usage": usage})


def _response(model, text, cut_off, refusal, counts, commentary=None, failure=None):
    def message(text, **phase):
        part = {"type": "output_text", "text": text, "annotations": []}
        content = [{"type": "refusal", "refusal": refusal} if refusal else part]
        item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
        return item | {"content": content, **phase}

    read, written, cache_read, cache_write = counts
    output = [message(text)]
    if commentary:
        output = [message(commentary, phase="commentary"), message(text, phase="final_answer")]
    body = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "failed" if failure else "incomplete" if cut_off else "completed",
        "error": failure and {"code": failure, "message": text},
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": [] if failure else output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_tokens_details": {
                "cached_tokens": cache_read,
                "cache_write_tokens": cache_write,
            },
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    return checked(Response, body)


def checked(sdk_type, body):
    """The SDK itself takes any field, and checks none."""
    return sdk_type.model_validate(body, strict=True, extra="forbid")


class Provider:
    """Set `reply` to a function of a Call, sync or async, that gives a text or a web.Response."""

    def __init__(self, routes=()):
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        app = web.Application(client_max_size=300_000_000)
        app.router.add_post("/v1/chat/completions", self._answer)
        app.router.add_post("/v1/responses", self._answer)
        app.add_routes(routes)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def reset(self):
        self.calls = []
        self.in_flight = 0
        self.reply = lambda call: SUMMARY
        self._is_holding = False

    def hold(self):
        """Leave calls unanswered until `release`."""
        self._is_holding = True

    def release(self):
        self._is_holding = False

    def close(self):
        self.release()
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _shut_down(self):
        await self._runner.cleanup()
        unanswered = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unanswered:
            task.cancel()
        await asyncio.gather(*unanswered, return_exceptions=True)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _answer(self, request):
        body = await request.json()
        call = Call(request.path, body, dict(request.headers), time.monotonic(), request)
        self.calls.append(call)
        self.in_flight += 1
        try:
            while self._is_holding:
                await asyncio.sleep(0.01)
            reply = self.reply(call)
            if inspect.isawaitable(reply):
                reply = await reply
            return completion(call, reply) if isinstance(reply, str) else reply
        finally:
            self.in_flight -= 1
