"""Histories as agents send them reach the prompt whole, however strict the template."""

from functools import cache

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from drystream.core.messages import Chat
from drystream.resolver.chat.template import ChatTemplate
from harness.inputs.chats import assistant, call, chat_template, named_tokens, result
from harness.tiny_models.family_models import MODELS, template_of
from harness.tiny_models.models import WEATHER

TURN = "<{{ m.role }}>{{ m.content }}"
UNSEEN = {
    "no calls": "{% for m in messages %}" + TURN + "{% endfor %}",
    "no system role": """{% for m in messages %}
        {% if m.role != loop.cycle('user', 'assistant') %}\
{{ raise_exception('no') }}{% endif %}"""
    + TURN
    + "{% endfor %}",
    "developer only first": """{% for m in messages %}
        {% if m.role in ['user', 'assistant'] \
or loop.first and m.role in ['developer', 'system'] %}"""
    + TURN
    + "{% endif %}{% endfor %}",
    "last system wins": """\
{{ (messages | selectattr('role', 'eq', 'system') | list or [{}])[-1].content }}
        {% for m in messages if m.role != 'system' %}"""
    + TURN
    + "{% endfor %}",
}
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}
# A letter is a message: one of the roles, a call or a result.
HISTORIES = (
    "sddu dsu sus sud susa suasu suad sucrs sucrsa sucrdcrs sucsr sucdra "
    "s sd a sa cr scr cru ur uar ucur ucu"
)


@cache
def template(name):
    if name in UNSEEN:
        return ChatTemplate(UNSEEN[name], "", {})
    return chat_template(name)


def history(letters):
    messages = []
    for index, letter in enumerate(letters):
        word = f"word{index}."
        if letter == "c":
            messages.append(assistant("", call("a1b2c3d4e", "look", {"for": word})))
        elif letter == "r":
            messages.append(result("a1b2c3d4e", word))
        else:
            messages.append({"role": ROLES[letter], "content": word})
    return messages


def render(name, letters, **fields):
    return template(name).render(Chat(history(letters), **fields))


@pytest.mark.parametrize("name", [*MODELS, *UNSEEN])
def test_every_word_reaches_the_prompt_once(name):
    for tools in ([], [WEATHER])[: 1 + template(name).takes_tools]:
        for letters in HISTORIES.split():
            text = render(name, letters, tools=tools)
            assert [text.count(f"word{index}.") for index in range(len(letters))] == [
                1
            ] * len(letters), letters
            assert ("Forecast" in text) == bool(tools), letters
            spoken = [
                text.index(f"word{index}.")
                for index, letter in enumerate(letters)
                if letter not in "sd"
            ]
            assert spoken == sorted(spoken), letters


@pytest.mark.parametrize("name", [*MODELS, *UNSEEN])
def test_a_prefill_stays_last(name):
    for letters in ("a", "sdusa", "sucrsa"):
        assert render(name, letters, continue_final_message=True).endswith(
            f"word{len(letters) - 1}."
        )


def test_a_lone_prefill_is_not_taken_for_the_question():
    text = render("llama3.1", "a", tools=[WEATHER], continue_final_message=True)
    assert text.endswith("assistant<|end_header_id|>\n\nword0.")


@pytest.mark.parametrize("name", ["qwen3.5", "gpt-oss", "ministral3"])
def test_a_tool_loop_with_system_messages_keeps_its_prefix_and_its_thoughts(name):
    messages = history("sduscrscrs")
    messages[4]["reasoning_content"] = "Look it up."
    shorter, longer = (
        template(name).render(
            Chat(messages[:length], [WEATHER], add_generation_prompt=False)
        )
        for length in (7, 10)
    )
    assert longer.startswith(shorter)
    assert "Look it up." in longer
    assert "[/TOOL_RESULTS] </s>" not in longer


def test_a_system_message_at_the_end_does_not_cost_the_generation_prompt():
    assert render("deepseek-v3.1", "sus").endswith("<｜Assistant｜></think>")


def test_a_result_without_its_call_does_not_pass_for_the_users_words():
    assert "Tool result: word1." in render("gemma4", "ur")


@pytest.mark.parametrize(
    ("name", "histories"),
    [
        ("gemma4", "sddu suasu sucrd s cr"),
        ("qwen3", "ssu sus sucsr s cr ur"),
        ("qwen3.5", "cru au uar"),
        ("gpt-oss", "du s cr ucur"),
        ("llama3.1", "ssu sus au"),
        ("deepseek-v4", "sddu sus sucrd"),
    ],
)
def test_a_history_that_the_template_takes_is_unchanged(name, histories):
    options = {
        "chat_template": template_of(name),
        "add_generation_prompt": True,
        **named_tokens(name),
    }
    for letters in histories.split():
        (expected,), _ = render_jinja_template(
            [history(letters)], tools=[WEATHER], **options
        )
        assert render(name, letters, tools=[WEATHER]) == expected, letters
