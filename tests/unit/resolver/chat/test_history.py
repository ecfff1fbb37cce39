"""Past calls and thoughts reach the prompt of every template.

A chat changes only where it has to.
"""

import json
import re

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from drystream.core.messages import Chat
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.resolver.chat.history import reshape
from drystream.resolver.chat.template import ChatTemplate
from harness.inputs.chats import (
    assistant,
    call,
    chat_template,
    named_tokens,
    result,
    user,
)
from harness.tiny_models import family_models
from harness.tiny_models.family_models import MODELS, template_of
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import resolver_for

FIRST, SECOND = "call_" + "a" * 24, "call_" + "b" * 24
SYSTEM = {"role": "system", "content": "Be brief."}
CALLS = [
    call(FIRST, "weather", {"city": "Tromsø"}),
    call(SECOND, "clock", {"zone": "Lima"}),
]
RESULTS = [result(FIRST, "sleet"), result(SECOND, "midday")]
TOOLS = [WEATHER, {"type": "function", "function": {"name": "clock"}}]
LOOP = [
    SYSTEM,
    user("Outside?"),
    assistant("One moment.", *CALLS, thought="Look it up."),
    *RESULTS,
]

NO_PAST_THOUGHTS = {
    "llama3.1",
    "own-llama3",
    "deepseek-v3.1",
    "deepseek-r1",
    "mistral-nemo",
    "mistral-small3.2",
    "nemotron-nano-v2",
}
ONE_CALL = ["gpt-oss", "own-harmony", "llama3.1", "own-llama3"]


def openai(messages, **fields):
    sent = json.loads(json.dumps(messages))
    for message in sent:
        for each in message.get("tool_calls", []):
            each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    return ChatRequest.model_validate(
        {"messages": sent, "tools": TOOLS} | fields
    ).to_chat()


def anthropic(*after_results, **fields):
    """The same chat as `LOOP`."""
    reply = [
        {"type": "thinking", "thinking": "Look it up."},
        {"type": "text", "text": "One moment."},
    ]
    for each in CALLS:
        function = each["function"]
        reply.append(
            {
                "type": "tool_use",
                "id": each["id"],
                "name": function["name"],
                "input": function["arguments"],
            }
        )
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": r["tool_call_id"],
            "content": r["content"],
        }
        for r in RESULTS
    ]
    blocks += [{"type": "text", "text": text} for text in after_results]
    weather = {
        "name": "weather",
        "description": "Forecast",
        "input_schema": WEATHER["function"]["parameters"],
    }
    body = {
        "system": SYSTEM["content"],
        "messages": [user("Outside?"), assistant(reply), user(blocks)],
        "tools": [weather, {"name": "clock"}],
    }
    return MessagesRequest.model_validate(body | fields).to_chat()


def render(name, chat):
    return chat_template(name).render(chat)


def in_order(text, *words):
    return re.search(".*".join(map(re.escape, words)), text, re.DOTALL) is not None


@pytest.mark.parametrize("name", MODELS)
def test_a_tool_loop_reaches_the_prompt_from_both_dialects(name):
    text = render(name, openai(LOOP, chat_template_kwargs={"enable_thinking": True}))
    assert text == render(name, anthropic(thinking={"type": "enabled"}))
    for word in ("Be brief.", "Outside?", "Tromsø", "Lima", "sleet", "midday"):
        assert text.count(word) == 1, word
    assert text.count("One moment.") == 1
    assert text.count("Look it up.") == (name not in NO_PAST_THOUGHTS)
    assert "'city'" not in text
    assert '\\"city\\"' not in text


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "no tools"])
def test_text_beside_a_call_outlasts_the_answer(name, tools):
    later = [user("Later?"), assistant("Again.", CALLS[0]), result(FIRST, "dry")]
    text = render(name, openai([*LOOP, assistant("Wet."), *later], tools=tools))
    assert in_order(text, "Outside?", "One moment.", "Wet.", "Later?", "Again.")
    assert text.count("One moment.") == text.count("Again.") == 1


@pytest.mark.parametrize("name", ["mistral-nemo", "mistral-small3.2"])
def test_a_template_with_no_place_for_that_text_has_it_before_the_call(name):
    silent = [*LOOP[:2], assistant("", *CALLS), *RESULTS]
    without_it = render(name, openai(silent))
    with_it = without_it.replace("[TOOL_CALLS]", "One moment.[TOOL_CALLS]", 1)
    assert render(name, openai(LOOP)) == with_it


@pytest.mark.parametrize("name", MODELS)
def test_a_chat_goes_on_after_its_calls(name):
    assert in_order(render(name, anthropic("And now?")), "Lima", "midday", "And now?")
    again = [
        *LOOP,
        assistant("Wet.", thought="Say so."),
        user("Later?"),
        assistant("", CALLS[0]),
        result(FIRST, "dry"),
    ]
    assert in_order(
        render(name, openai(again)), "midday", "Wet.", "Later?", "Tromsø", "dry"
    )
    prefilled = openai(
        [*LOOP, assistant("It is", thought="Say so.")], continue_final_message=True
    )
    assert render(name, prefilled).endswith("It is")


@pytest.mark.parametrize("name", MODELS)
def test_turns_need_not_alternate(name):
    messages = [
        assistant("Welcome."),
        user("One."),
        user("Two."),
        assistant(""),
        user("Three."),
    ]
    messages += [assistant("Four."), assistant("Five."), user("Six.")]
    text = render(name, openai(messages, tools=[]))
    assert in_order(
        text, "Welcome.", "One.", "Two.", "Three.", "Four.", "Five.", "Six."
    )


@pytest.mark.parametrize("name", MODELS)
def test_calls_need_no_ids(name):
    calls = [each | {"id": ""} for each in CALLS]
    text = render(
        name,
        openai(
            [
                user("Outside?"),
                assistant("", *calls),
                result("", "sleet"),
                result("", "midday"),
            ]
        ),
    )
    assert in_order(text, "Tromsø", "sleet", "midday")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "parameters", [None, {}, {"type": "object"}, {"properties": {"zone": {}}}]
)
def test_a_tool_needs_only_a_name(name, parameters):
    tool = {"function": {"name": "clock", "parameters": parameters}}
    assert "clock" in render(name, openai([user("Time?")], tools=[tool]))


@pytest.mark.parametrize(
    "parameters", [None, {"type": "object"}, {"properties": {"zone": {}}}]
)
def test_a_template_that_needs_every_part_of_a_tool_gets_them(parameters):
    source = """{% for tool in tools %}{{ tool.function.name }}
        {% for each in tool.function.parameters.properties.values() %}\
{{ each.description + '.' }}{% endfor %}
    {% endfor %}"""
    chat = openai(
        [user("Time?")],
        tools=[{"function": {"name": "clock", "parameters": parameters}}],
    )
    assert "clock" in ChatTemplate(source, "", {}).render(chat)


@pytest.mark.parametrize("name", ONE_CALL)
def test_each_result_follows_its_own_call(name):
    text = render(name, openai([*LOOP[:3], *reversed(RESULTS)]))
    assert in_order(text, "Tromsø", "sleet", "Lima", "midday")


@pytest.mark.parametrize(
    ("call_ids", "result_ids", "order"),
    [
        ("ab", "b", "a b 0"),
        ("ab", "xyz", "a 0 b 1 2"),
        ("aa", "aa", "a 0 a 1"),
        ("ab", "aba", "a 0 2 b 1"),
    ],
)
def test_pairing_loses_no_call_and_no_result(call_ids, result_ids, order):
    calls = [call(each, "f", {}) for each in call_ids]
    results = [result(each, str(index)) for index, each in enumerate(result_ids)]
    paired = reshape.one_call_at_a_time([assistant("", *calls), *results])
    assert [
        message["content"] or message["tool_calls"][0]["id"] for message in paired
    ] == order.split()


def test_short_ids_match_and_stay_the_same():
    def ids(messages):
        return re.findall(
            r"\[(?:CALL_ID|TOOL_RESULTS)\](\w+)",
            render("mistral-small3.2", openai(messages)),
        )

    first, second, *of_results = ids(LOOP)
    assert first != second
    assert of_results == [first, second]
    later = [
        assistant("", call("abcDEF123", "clock", {})),
        result("abcDEF123", "night"),
    ]
    assert ids(LOOP + later) == [first, second, first, second, "abcDEF123", "abcDEF123"]


@pytest.mark.parametrize(
    "name", ["gemma4", "qwen3", "qwen3.5", "glm4.6", "glm4.7", "deepseek-v4"]
)
def test_a_template_that_needs_nothing_gets_the_chat_as_it_came(name):
    messages = [
        *LOOP,
        user("One."),
        user("Two."),
        assistant(""),
        user("Three."),
        *LOOP[2:],
    ]
    options = {
        "chat_template": template_of(name),
        "add_generation_prompt": True,
        **named_tokens(name),
    }
    (expected,), _ = render_jinja_template(
        [messages], tools=TOOLS, enable_thinking=True, **options
    )
    assert (
        render(name, Chat(messages, TOOLS, template_kwargs={"enable_thinking": True}))
        == expected
    )


def test_a_second_template_for_tools_is_probed_by_itself():
    template = ChatTemplate(
        template_of("glm4.7"),
        template_of("deepseek-v3.1"),
        named_tokens("deepseek-v3.1"),
    )
    assert "<arg_value>Lima" in template.render(openai(LOOP, tools=[]))
    assert '{"zone": "Lima"}' in template.render(openai(LOOP))


@pytest.mark.parametrize(
    "name", ["deepseek-v3.1", "deepseek-v3.2", "deepseek-v4", "glm4.7"]
)
def test_every_way_to_ask_for_a_thought_reaches_the_switch(name):
    def thinks(chat):
        return render(name, chat).endswith("<think>")

    assert thinks(anthropic("Go", thinking={"type": "enabled"}))
    assert not thinks(anthropic("Go", thinking={"type": "disabled"}))
    assert thinks(openai([user("Go")], reasoning_effort="low"))
    assert not thinks(openai([user("Go")], reasoning_effort="none"))
    asked = openai([user("Go")], chat_template_kwargs={"thinking": True})
    assert thinks(asked)
    assert not thinks(chat_template(name).without_thinking(asked))


@pytest.mark.parametrize("name", ["gpt-oss", "own-harmony"])
def test_a_model_that_always_thinks_gets_the_least_effort(name):
    assert "Reasoning: medium" in render(name, anthropic(thinking={"type": "enabled"}))
    assert "Reasoning: low" in render(name, anthropic(thinking={"type": "disabled"}))
    assert "Reasoning: low" in render(name, openai(LOOP, reasoning_effort="none"))
    assert "Reasoning: high" in render(name, openai(LOOP, reasoning_effort="high"))


@pytest.mark.parametrize("default", ["none", "high"])
def test_an_effort_can_be_the_only_switch(default):
    source = (
        "{{ 'off' if reasoning_effort | default('"
        + default
        + "') == 'none' else 'on' }}"
    )
    template = ChatTemplate(source, "", {})
    for wanted, text in ((True, "on"), (False, "off")):
        assert (
            template.render(
                Chat([user("Go")], template_kwargs={"enable_thinking": wanted})
            )
            == text
        )


def test_a_budget_of_nothing_overrules_the_effort(tmp_path):
    resolver = resolver_for(family_models.build("own-harmony", tmp_path).folder)
    assert "Reasoning: low" in resolver.apply_template(
        openai(LOOP, reasoning_effort="high", reasoning_budget=0)
    )


def test_kimi_gets_ids_that_name_their_tools():
    messages = [
        user("Go"),
        assistant("", call("call_a", "weather", {}), call("call_b", "clock", {})),
        result("call_b", "midday"),
        result("call_a", "sleet"),
    ]
    text = chat_template("own-kimi-k2").render(Chat(messages, [WEATHER]))
    assert re.findall(r"functions\.\w+:\d|midday|sleet", text) == [
        *("functions.weather:0", "functions.clock:1"),
        *("functions.clock:1", "midday", "functions.weather:0", "sleet"),
    ]
