"""A chat that ends in the assistant's message."""

from harness.inputs.chats import assistant, call, user

BEGUN = [user("Count"), assistant("One, two")]


def prompt_of(server, messages=BEGUN, **fields):
    return server.post("/apply-template", messages=messages, **fields)["prompt"]


def test_by_default_a_new_turn_begins(qwen3):
    assert not prompt_of(qwen3).endswith("One, two")
    assert prompt_of(qwen3, continue_final_message=True).endswith("One, two")


def test_under_prefill_assistant_it_is_continued(gemma4):
    assert prompt_of(gemma4).endswith("One, two")
    tokens = gemma4.post("/tokenize", messages=BEGUN, continue_final_message=True)
    reply = gemma4.post("/v1/chat/completions", messages=BEGUN, **gemma4.say(", three"))
    assert reply["usage"]["prompt_tokens"] == len(tokens["tokens"])
    assert reply["choices"][0]["message"]["content"] == ", three"


def test_a_request_can_overrule_prefill_assistant(gemma4):
    assert not prompt_of(gemma4, continue_final_message=False).endswith("One, two")
    assert not prompt_of(gemma4, add_generation_prompt=False).endswith("One, two")


def test_prefill_assistant_leaves_other_endings_alone(gemma4):
    for messages in (BEGUN[:1], [BEGUN[0], assistant("", call("1", "count", {}))]):
        as_ever = prompt_of(gemma4, messages, continue_final_message=False)
        assert prompt_of(gemma4, messages) == as_ever
