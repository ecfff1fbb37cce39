"""Models that are published in a less usual form, through the real engine.

`conftest.py` gives several of the releases such a form, so the tests of their families
run on it too.
"""

import json

import pytest

from harness.clients import replies


def on(release):
    return pytest.mark.parametrize("server", [release], indirect=True)


@on("mistral-nemo")
def test_a_grammar_has_the_right_bytes_beside_mistrals_own_tokenizer(server):
    wanted = json.dumps("🦀 é", ensure_ascii=False)
    schema = {"enum": ["🦀 é", "no"]}
    reply = replies.chat(server, True, json_schema=schema, **server.say(wanted))
    assert (reply["content"], reply["finish_reason"]) == (wanted, "stop")


@on("deepseek-v4")
def test_markers_that_only_the_tokenizers_config_declares_stay_markers(server):
    say = server.say("Hm.", "</think>", "Yes.", "<｜end▁of▁sentence｜>", "More")
    reply = replies.chat(server, True, enable_thinking=True, **say)
    assert (reply["reasoning"], reply["content"]) == ("Hm.", "Yes.")


@on("llama3.1")
def test_a_context_that_the_config_leaves_to_a_default_is_found(server):
    assert server.props()["default_generation_settings"]["n_ctx"] == 2048


@on("llama3.1")
def test_an_adapter_acts_under_either_name_of_its_modules_or_is_refused(server):
    body = {"prompt": "Say", "max_tokens": 1, "logprobs": 5, "temperature": 0}

    def scores(model):
        reply = server.server.post("/v1/completions", model=model, **body)
        return reply["choices"][0]["logprobs"]["top_logprobs"]

    assert scores("text-only") == scores("prefixed") != scores("llama3.1")
    for name in ("stray", "half-stray"):
        refused = server.http.post("/v1/completions", json=body | {"model": name})
        assert refused.status_code == 500
        assert 'no module \\"decoder.layers.0' in refused.text
