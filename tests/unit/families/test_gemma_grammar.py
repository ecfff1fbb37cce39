"""The grammar of an enforced Gemma 4 call, in xgrammar itself."""

import json

import pytest
import xgrammar
from transformers import AutoTokenizer

from drystream.gateway.dialects.openai.chat import ChatRequest
from harness.clients import replies

NODE = {
    "type": "object",
    "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"type": "number"}},
    "required": ["n"],
}
TREE = {"properties": {"root": {"$ref": "#/$defs/node"}}, "$defs": {"node": NODE}}
EITHER = {
    "properties": {"a": {"type": "integer"}, "b": {"type": "string"}},
    "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
}
MAP = {
    "properties": {
        "m": {
            "type": "object",
            "properties": {},
            "additionalProperties": {"type": "string"},
        }
    }
}
LIST = {
    "properties": {
        "l": {"type": "array", "items": {"type": ["boolean", "null"]}, "minItems": 1}
    }
}


@pytest.fixture(scope="module")
def compiler(tiny):
    return xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(
            AutoTokenizer.from_pretrained(tiny["gemma4"].folder)
        )
    )


@pytest.mark.parametrize(
    ("schema", "allowed", "forbidden"),
    [
        (TREE, "{root:{n:1.5,next:{n:-2}}}", "{root:{next:{n:2}}}"),
        (EITHER, '{a:1,b:<|"|>x,}<|"|>}', "{c:1}"),
        (MAP, '{m:{k:<|"|>v<|"|>}}', "{m:1}"),
        (LIST, "{l:[true,null]}", "{l:[]}"),
        (None, "{}", "{a:1}"),
    ],
    ids=json.dumps,
)
def test_schema(tiny, compiler, schema, allowed, forbidden):
    model, tool = tiny["gemma4"], {"function": {"name": "f", "parameters": schema}}
    request = ChatRequest(
        messages=replies.HELLO, tools=[tool], tool_choice="required"
    ).to_request()
    grammar = compiler.compile_structural_tag(
        model.resolver.prepare(request).jobs[0].constraint.structural_tag
    )

    def accepts(arguments):
        tokens = model.tokens(["<|tool_call>", "call:f", arguments, "<tool_call|>"])
        return all(map(xgrammar.GrammarMatcher(grammar).accept_token, tokens))

    assert (accepts(allowed), accepts(forbidden)) == (True, False)
