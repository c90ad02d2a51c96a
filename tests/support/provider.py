"""A model provider on loopback, speaking Chat Completions and the Responses API."""

import asyncio
import inspect
import json
import threading
import time
from dataclasses import dataclass

from aiohttp import web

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


def completion(call, text, *, cut_off=False, refusal=None, usage=None, headers=None):
    """A successful HTTP reply in the API that was called. `usage` is (input, output) tokens."""
    read, written = usage or (len(call.prompt) // 4 + 1, len(text) // 4 + 1)
    if call.path.endswith("/responses"):
        part = {"type": "output_text", "text": text}
        content = [{"type": "refusal", "refusal": refusal} if refusal else part]
        body = {
            "status": "incomplete" if cut_off else "completed",
            "output": [{"type": "message", "role": "assistant", "content": content}],
            "usage": {"input_tokens": read, "output_tokens": written},
        }
    else:
        message = {"role": "assistant", "content": text, "refusal": refusal}
        body = {
            "choices": [{"message": message, "finish_reason": "length" if cut_off else "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written},
        }
    return web.json_response({"model": call.body["model"], **body}, headers=headers)


def error(status, message="It went wrong.", *, headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return web.json_response(body, status=status, headers=headers)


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
