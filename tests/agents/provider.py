"""A mock of Anthropic's, OpenAI's and Google's streaming APIs. It asks for scripted tool calls, and notes its usage."""

import json
import random
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Usage(NamedTuple):
    """`input` includes the cache, and `output` includes reasoning."""

    input: int
    output: int
    cache_read: int
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0


class Provider(ThreadingHTTPServer):
    """`script` holds the tool calls still to ask for, each a name and its input. After them the model says "done"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.used, self.last_request = [], [], None
        self._chance = random.Random(1)

    def next_answer(self, request, **most):
        if request.get("tools"):
            self.last_request = request
        call = self.script.pop(0) if self.script and request.get("tools") else None
        more = {name: self._chance.randint(1, limit) for name, limit in most.items()}
        usage = Usage(*(self._chance.randint(low, 2 * low) for low in (8000, 300, 2000)), **more)
        self.used.append(usage)
        return call, usage


@contextmanager
def running_provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path, answer = self.path.partition("?")[0], self.server.next_answer
        if path == "/v1/messages":
            self._stream(_anthropic(request["model"], *answer(request, cache_write_5m=1000, cache_write_1h=1000)))
        elif path == "/v1/responses":
            self._stream(_openai(*answer(request, reasoning=200)))
        elif path.endswith(":streamGenerateContent"):
            self._stream(_google(*answer(request, reasoning=200)))
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("request-id", _id("req"))
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def _id(prefix):
    return f"{prefix}_{secrets.token_hex(10)}"


def _anthropic(model, call, usage):
    written = usage.cache_write_5m + usage.cache_write_1h
    counts = {
        "input_tokens": usage.input - usage.cache_read - written,
        "output_tokens": 1,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write_5m,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        },
    }
    if call:
        block = {"type": "tool_use", "id": _id("toolu"), "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "content": [], "usage": counts}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage.output}}
    yield {"type": "message_stop"}


def _openai(call, usage):
    if not call:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    elif isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": _id("call"), "name": call[0], "input": call[1]}
    else:
        item = {"type": "function_call", "call_id": _id("call"), "name": call[0], "arguments": json.dumps(call[1])}
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cache_read},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
    response = {"id": _id("resp")}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": _id("item")}}
    yield {"type": "response.completed", "response": response | {"usage": counts}}


def _google(call, usage):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "done"}
    yield {
        "responseId": _id("response"),
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.input + usage.output,
        },
    }
