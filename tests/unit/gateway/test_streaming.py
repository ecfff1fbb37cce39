"""A stream's keep-alives and memory, while token IDs come as fast as it takes them."""

import asyncio
import time
import tracemalloc
from unittest.mock import Mock

from drystream.config import LiveConfig
from drystream.core.messages import Chunk, PositionLogprobs
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.common.wire import _EventStream
from drystream.gateway.dialects.openai.chat import ChatRequest, _ChatWriter
from drystream.gateway.generation.queue import Queue
from drystream.gateway.generation.reply import Reply
from drystream.gateway.models.backend import ReplyContext
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import read_request


def stream(model, fields, chunks, on_body):
    async def generate(job):
        yield Chunk([])
        for chunk in chunks:
            yield chunk
            await asyncio.sleep(0)
        yield Chunk([], last=True)

    async def send(message):
        on_body(message.get("body", b""))

    body = read_request(ChatRequest, fields | {"stream": True})
    request = body.to_request()
    backend = Mock(engine_requests=lambda *_: generate)
    config = LiveConfig(keep_alive_interval=0.01)
    token_bytes = TokenBytes(model.resolver.facts.token_table())
    context = ReplyContext(backend, Queue(), Mock(), config, "", 0, Mock(), token_bytes)
    reply = Reply(request, model.resolver.prepare(request), context)
    asyncio.run(_EventStream(reply, _ChatWriter(body, reply))({}, Mock(), send))


def test_the_tokens_of_a_held_call_do_not_crowd_out_the_keep_alives(tiny):
    model = tiny["qwen3"]
    bodies = []

    def chunks():
        yield Chunk(model.tokens(["<tool_call>", '{"name": "weather", "arguments": "']))
        for _ in range(20):
            time.sleep(0.011)  # so the timer goes off just as a token comes
            yield Chunk([model.id("a")])

    stream(model, {"tools": [WEATHER]}, chunks(), bodies.append)
    assert b"".join(bodies).count(b": keep-alive") >= 9


def test_a_stream_forgets_the_logprobs_that_it_has_sent(tiny):
    model = tiny["qwen3"]
    used = []

    def chunks():
        for _ in range(200):
            logprobs = PositionLogprobs(0.0, [1] * 100, [0.0] * 100)
            yield Chunk([model.id("a")], logprobs=[logprobs])
            used.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        stream(model, {"top_logprobs": 100}, chunks(), lambda body: None)
    finally:
        tracemalloc.stop()
    assert min(used[-50:]) - min(used[10:60]) < 50_000
