"""`truncate_prompt_tokens`, beside the tokenizer's own truncation."""

import pytest
from tokenizers import Tokenizer

from drystream.errors import RequestError
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from harness.inputs.chats import user
from tests.unit.conftest import read_request

both_sides = pytest.mark.parametrize("side", ["left", "right"])
# It has more tokens than are counted of a prompt that is too long.
LONG_TEXT = "".join(f"Hello world {number}\n" for number in range(30_000))


def prompt_of(model, schema, length, side, **fields):
    fields |= {"truncate_prompt_tokens": length, "truncation_side": side}
    prepared = model.resolver.prepare(read_request(schema, fields).to_request())
    return prepared.jobs[0].prompt.tolist()


@pytest.mark.full
@both_sides
@pytest.mark.parametrize("name", ["pieces", "qwen3"])
@pytest.mark.parametrize("size", [5, 500, len(LONG_TEXT)])
def test_a_text_is_cut_as_its_tokenizer_would_cut_it(tiny, name, side, size):
    model, text = tiny[name], LONG_TEXT[:size]
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    tokenizer.enable_truncation(50, direction=side)
    expected = tokenizer.encode(text).ids
    assert prompt_of(model, CompletionRequest, 50, side, prompt=text) == expected


def test_a_thought_that_is_continued_keeps_its_marker(tiny):
    thought = {"role": "assistant", "content": "<think>\n" + "Let me see. " * 10}
    chat = {"messages": [user("Hi " * 50), thought], "continue_final_message": True}
    assert len(prompt_of(tiny["qwen3"], ChatRequest, 60, "left", **chat)) == 60
    with pytest.raises(RequestError, match="start of the thought"):
        prompt_of(tiny["qwen3"], ChatRequest, 20, "left", **chat)


def test_token_ids_are_only_sliced(tiny):
    model, ids = tiny["pieces"], [1, *range(300, 320)] * 5000
    assert prompt_of(model, CompletionRequest, 5, "left", prompt=ids) == ids[-5:]
    assert prompt_of(model, CompletionRequest, 5, "right", prompt=ids) == ids[:5]
    mixed = ["Hello", *ids, "world", 300]
    ending = model.resolver.tokenize("world", False, True).tolist()
    assert prompt_of(model, CompletionRequest, 5, "left", prompt=mixed) == [
        1,
        *[*ids, *ending, 300][-4:],
    ]


@pytest.mark.full
@both_sides
def test_little_of_a_long_chat_is_encoded(tiny, side, monkeypatch):
    model, messages = tiny["qwen3"], [user(LONG_TEXT * 3)]
    chat = read_request(ChatRequest, {"messages": messages}).to_chat()
    whole = model.resolver.tokenize_chat(chat).tolist()

    encoder, sizes = model.resolver.facts.chat_encoder, []
    encode = encoder._encode_window
    monkeypatch.setattr(
        encoder, "_encode_window", lambda text: sizes.append(len(text)) or encode(text)
    )
    kept = prompt_of(model, ChatRequest, 50, side, messages=messages)
    assert kept == (whole[-50:] if side == "left" else whole[:50])
    assert sum(sizes) < len(LONG_TEXT)
