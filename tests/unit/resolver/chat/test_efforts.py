"""Which level of effort each kind of template gets."""

import pytest

from drystream.core.messages import EFFORTS, Chat
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.resolver.chat.template import ChatTemplate
from harness.data import cases, shared
from harness.inputs.chats import chat_template, user
from tests.unit.conftest import read_request

EFFORT = "reasoning_effort | default('{}')"


def prompt(template, effort):
    return template.render(
        read_request(ChatRequest, {"reasoning_effort": effort}).to_chat()
    )


def refusing(default, *others):
    effort = EFFORT.format(default)
    is_known = f"{effort} in {[default, *others]}"
    return f"{{{{ {effort} if {is_known} else raise_exception('no') }}}}"


def passing_over(*known):
    effort = EFFORT.format("")
    return f"{{{{ {effort} if {effort} in {list(known)} else 'usual' }}}}"


@pytest.mark.parametrize(
    ("source", "levels"),
    [
        # The efforts are minimal, low, medium, high, xhigh and max.
        (refusing("xhigh", "medium", "low"), "low low medium xhigh xhigh xhigh"),
        (refusing("none", "high"), "high high high high high high"),
        (passing_over("high", "max"), "usual usual usual high max max"),
        (passing_over("low", "medium"), "low low medium usual usual usual"),
        (passing_over("low", "high"), "low low usual high high high"),
        ("{{ reasoning_effort }}", "low low medium high high high"),
    ],
)
def test_an_effort_takes_the_nearest_level_that_the_template_knows(source, levels):
    switch = "{{ '' if enable_thinking else ' off' }}" * ("none" not in source)
    template = ChatTemplate(source + switch, "", {})
    assert [prompt(template, effort) for effort in EFFORTS[1:]] == levels.split()


def test_a_default_that_is_off_is_no_level():
    template = ChatTemplate(passing_over("low", "high"), "", {})
    assert [prompt(template, each) for each in ("none", "medium")] == ["usual", "high"]


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("kimi-k3", "<|open|>think<|sep|>", "<|open|>response<|sep|>"),
        ("minimax-m3", "<mm:think>", "</mm:think>"),
        ("hunyuan3", "<think:tiny>", "</think:tiny>"),
        ("hunyuan4", "<think:tiny>", "</think:tiny>"),
        ("seed-oss", "assistant", "</seed:think>"),
        ("deepseek-v3.2", "<think>", "</think>"),
    ],
)
def test_each_templates_own_switch_is_found(name, on, off):
    for effort, ending in (("high", on), ("none", off)):
        assert prompt(chat_template(name), effort).rstrip().endswith(ending)


def test_qwen3_8_takes_every_effort():
    template = ChatTemplate(shared("templates/qwen3.8.jinja").read_text(), "", {})
    prompts = {effort: prompt(template, effort) for effort in EFFORTS}
    assert "set to xhigh" in prompts["high"] == prompt(template, " Ultra")
    assert "set to low" in prompts["minimal"]
    assert prompts["none"].endswith("</think>\n\n")
    own = Chat([user("Hello")], template_kwargs={"reasoning_effort": "high"})
    assert template.render(own) == prompts["high"]


@pytest.mark.parametrize(
    ("thinking", "level"), [("adaptive", "high"), ("between_tools", "low")]
)
def test_anthropics_effort_applies_while_thinking_is_on(thinking, level):
    fields = {"thinking": {"type": thinking}, "output_config": {"effort": "max"}}
    chat = read_request(MessagesRequest, fields).to_chat()
    assert f"Reasoning: {level}" in chat_template("own-harmony").render(chat)


@pytest.mark.parametrize(
    "case",
    [case for case in cases("more_families") if "say" not in case],
    ids=lambda case: case["name"],
)
def test_recorded_request(case):
    schema = MessagesRequest if case["route"] == "/v1/messages" else ChatRequest
    chat = read_request(schema, case["request"]).to_chat()
    text = chat_template(case["model"]).render(chat)
    assert all(each in text for each in case["expect"]["prompt_contains"])
    assert not any(each in text for each in case["expect"].get("prompt_lacks", []))
