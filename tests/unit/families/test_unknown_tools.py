"""A call to a tool that the request lacks is a call, so that an agent can object."""

import pytest

from harness.inputs.random_calls import TOOLS, write
from harness.tiny_models.family_models import MODELS
from tests.unit.conftest import on_releases
from tests.unit.families.test_calls import OFF, hermes, invoke, minimax, tools
from tests.unit.gateway.output.test_channels import say

OTHER = hermes("{}").replace("find", "other")
ONLY_FIND = {
    "type": "allowed_tools",
    "allowed_tools": {
        "mode": "auto",
        "tools": [{"type": "function", "function": {"name": "find"}}],
    },
}


@on_releases(MODELS)
def test_it_is_a_call_unless_the_request_rules_it_out(release, name):
    model = release(name)
    written = write(model, [["other", {"path": "a"}]]).tokens
    marker = "<|python_tag|>" * ("llama" in name)
    text = [marker, model.tokenizer.decode(written, skip_special_tokens=False)]
    reply = say(model, text, tools=TOOLS, **OFF)
    assert (reply["tool_calls"], reply["content"].strip(), reply["finish_reason"]) == (
        [["other", {"path": "a"}]],
        "",
        "tool_calls",
    )
    for choice in (ONLY_FIND, "none"):
        reply = say(model, text, tools=TOOLS, tool_choice=choice, **OFF)
        assert (reply["tool_calls"], reply["finish_reason"]) == ([], "stop")
        assert "path" in reply["content"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", f"You could write {OTHER} to call it."),
        ("qwen3", f"Like this:\n```\n{OTHER}\n```"),
        ("qwen3", f"A call looks like this: {OTHER}"),
        ("minimax-m2", f"{minimax(invoke('', 'other'))}\nThat is how one looks."),
        ("glm4.7", "It is\n<tool_call>...</tool_call>"),
        ("qwen3", OTHER.removeprefix("<tool_call>")),
        ("qwen3", OTHER.removesuffix("</tool_call>")),
        ("qwen3", OTHER.replace("other", "<function-name>")),
        ("llama3.1", '{"name": "Ada", "parameters": {}}'),
    ],
)
def test_an_example_or_one_without_its_markers_is_text(release, name, text):
    reply = say(release(name), [text], **tools(), **OFF)
    assert (reply["tool_calls"], reply["finish_reason"]) == ([], "stop")
    assert reply["content"]


def test_without_tools_it_is_text(release):
    assert say(release("qwen3"), [OTHER], **OFF)["tool_calls"] == []


def test_it_keeps_its_place_among_other_calls(release):
    reply = say(release("qwen3"), [f"Well.\n{OTHER}\n{hermes('{}')}"], **tools(), **OFF)
    assert reply["tool_calls"] == [["other", {}], ["find", {}]]
