"""Under `include_stop_str_in_output`, an end token never gets into a call."""

import pytest

from drystream.core.messages import Chunk
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.output.pipeline import Output
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import read_request

HEADER = "<|channel|>commentary to=functions.weather<|message|>"


@pytest.mark.parametrize(
    ("said", "end", "text", "calls"),
    [
        (HEADER + '{"city": "Oslo"}', "<|call|>", "", [{"city": "Oslo"}]),
        (HEADER + '{"city": "Oslo"', "<|return|>", "", [{"city": "Oslo"}]),
        (HEADER + '{"days": 2', "5", "", [{"days": 2}]),
        ("<|channel|>final<|message|>Hi", "<|call|>", "Hi", []),
        ("<|channel|>final<|message|>Hi", "<|return|>", "Hi<|return|>", []),
    ],
)
def test_a_call_that_only_the_end_token_closes(release, said, end, text, calls):
    model = release("gpt-oss")
    fields = {"tools": [WEATHER], "include_stop_str_in_output": True}
    fields |= {"skip_special_tokens": False, "stop_token_ids": model.tokens([end])}
    rules = model.resolver.prepare(read_request(ChatRequest, fields).to_request()).rules
    token_bytes = TokenBytes(model.resolver.facts.token_table()).with_special_tokens

    delta = Output(0, rules, token_bytes, 1).feed(Chunk(model.tokens([said, end])))
    assert (delta.text, [call.arguments for call in delta.calls]) == (text, calls)
