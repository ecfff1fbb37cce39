"""vLLM's GPU build, whose V2 runner here runs under Triton's interpreter."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import replies
from harness.clients.moves import TEXT, Stream, assert_alike, sampled_requests
from harness.servers import gpu_build
from harness.servers.server import SIDE_BY_SIDE, eventually, run_module
from harness.tiny_models import adapters

pytestmark = pytest.mark.full

# With a few tokens favoured, the random model repeats itself, and n-gram drafts have
# something to find.
PLAIN = {
    "prompt": [300, 301, 302, 303, 301, 300] * 3,
    "max_tokens": 20,
    "temperature": 0,
    "ignore_eos": True,
}
PLAIN |= {"logit_bias": {300: 9, 301: 8, 302: 8, 303: 7}}
DRY = PLAIN | {
    "dry_multiplier": 0.6,
    "dry_base": 1.4,
    "dry_allowed_length": 3,
    "dry_sequence_breakers": [],
}
REQUESTS = [
    PLAIN,
    DRY,
    DRY
    | {"dry_sequence_breakers": [303], "dry_allowed_length": 1, "dry_multiplier": 3},
    DRY | {"repetition_penalty": 1.2, "dry_multiplier": 2},
    DRY | {"dry_scope": "reply", "dry_allowed_length": 1, "dry_multiplier": 3},
]
ACCEPTED = "ray_vllm_spec_decode_num_accepted_tokens_total"


def in_plain_vllm(folder, python, environment, processor):
    """The tokens of REQUESTS from vLLM alone, with no speculation."""
    run_module(
        python,
        "harness.references.plain_vllm",
        folder,
        processor,
        json.dumps(REQUESTS),
        variables=SIDE_BY_SIDE | environment,
    )
    return json.loads((folder / f"{processor}.json").read_text())


def test_both_runners_give_the_same_tokens_with_and_without_speculation(speculating):
    def tokens(request):
        return speculating.post(
            "/completion", **request, repeat_last_n=-1, return_tokens=True
        )["tokens"]

    with_dry = [tokens(request) for request in REQUESTS[1:]]
    eventually(lambda: speculating.metric(ACCEPTED) > 0)
    speculated = [tokens(PLAIN), *with_dry]
    assert len(set(map(tuple, speculated))) == len(REQUESTS), (
        "each setting should change the output"
    )
    folder = speculating.model.folder
    with ThreadPoolExecutor() as pool:
        on_v2 = pool.submit(
            in_plain_vllm,
            folder,
            gpu_build.PYTHON,
            gpu_build.VARIABLES,
            "drystream.model:DryProcessor",
        )
        on_v1 = pool.submit(
            in_plain_vllm, folder, sys.executable, {}, "drystream.model:DryProcessorV1"
        )
    assert on_v2.result() == speculated
    assert on_v1.result() == speculated


def test_stages_see_each_draft_rows_own_history(speculating):
    """One token per request leaves no room for a draft, and so gives the reference."""
    request = DRY | {
        "repeat_last_n": 5,
        "frequency_penalty": 0.3,
        "top_k": 6,
        "min_p": 0.01,
        "max_tokens": 12,
    }
    request |= {
        "xtc_probability": 0.3,
        "xtc_threshold": 0.05,
        "seed": 5,
        "return_tokens": True,
    }
    stepwise = []
    while len(stepwise) < request["max_tokens"]:
        step = {"prompt": request["prompt"] + stepwise, "max_tokens": 1}
        stepwise += speculating.post("/completion", **request | step)["tokens"]
    # It shares the batch, so that rows and slots differ.
    other = {"prompt": [310, 311] * 5}
    batch = speculating.post(
        "/completion", **request | {"prompt": [other["prompt"], request["prompt"]]}
    )
    assert batch[1]["tokens"] == stepwise


def test_min_p_works_under_speculation(speculating):
    body = {"prompt": "one two one two one", "max_tokens": 6, "ignore_eos": True}
    assert replies.completion(
        speculating, False, **body, min_p=1
    ) == replies.completion(speculating, False, **body, temperature=0)


def test_stops_and_channels_when_one_step_delivers_several_tokens(speculating):
    pieces = ["<think>", "plan", "</think>", "Yes END no"]
    # The reply is in the prompt already, so nearly every draft is accepted.
    messages = [
        *replies.HELLO,
        {"role": "assistant", "content": "".join(pieces)},
        *replies.HELLO,
    ]
    chunks = speculating.stream(
        "/completion",
        prompt="Yes END no " * 2,
        stop="END",
        **speculating.say("Yes END no"),
    )
    assert max(len(chunk["tokens"]) for chunk in chunks) > 1
    assert (
        "".join(chunk["content"] for chunk in chunks),
        chunks[-1]["tokens_predicted"],
    ) == ("Yes ", 7)
    reply = replies.chat(
        speculating, True, messages=messages, stop="END", **speculating.say(*pieces)
    )
    assert (reply["reasoning"], reply["content"]) == ("plan", "Yes ")


def test_a_ban_and_a_budget_under_speculation(speculating):
    """The reply is in the prompt, so drafts run past where it has to change."""
    second_choice = {"logit_bias": {speculating.model.id("x"): 100}}
    say = speculating.say("Yes END no E")
    reply = replies.completion(
        speculating,
        True,
        prompt="Yes END no " * 2,
        banned_strings=["end"],
        **second_choice,
        **say,
    )
    assert reply["content"] == "Yes xND no E"
    say = speculating.say("<think>", "abc", "7")
    reply = replies.chat(
        speculating, True, reasoning_budget=2, json_schema={"const": 7}, **say
    )
    assert (reply["reasoning"], reply["content"]) == ("ab", "7")


def test_a_loop_is_broken_at_the_same_token_under_speculation(speculating):
    line = "Hello one two the world the one two the world one two,"
    chunks = speculating.stream(
        "/completion",
        prompt="Say",
        on_loop="recover",
        logit_bias={speculating.model.id("x"): 100},
        **speculating.say(line * 6),
    )
    assert max(len(chunk["tokens"]) for chunk in chunks) > 1
    text = "".join(chunk["content"] for chunk in chunks)
    assert text == line * 5 + line.replace("H", "x")


def test_replies_outlive_a_killed_engine_unchanged(speculating):
    """A draft is accepted by another draw than a token is sampled by.

    So the seeded reply must offer no draft.
    """
    sampled = sampled_requests(speculating, length=12)
    names = ("penalties and DRY", "min_tokens", "grammar")
    requests = {name: (TEXT, sampled[name][1] | {"temperature": 0}) for name in names}
    requests["seeded"] = (
        TEXT,
        {
            "prompt": [1],
            "seed": 3,
            "temperature": 2,
            "presence_penalty": 1000,
            "max_tokens": 12,
        },
    )
    streams = {
        name: Stream(speculating, *request) for name, request in requests.items()
    }
    calm = {name: stream.result() for name, stream in streams.items()}
    streams = {
        name: Stream(speculating, *request) for name, request in requests.items()
    }
    eventually(
        lambda: all(stream.events_read for stream in streams.values()), pause=0.02
    )
    speculating.descendants("VLLM::EngineCore")[0].kill()
    for name, stream in streams.items():
        assert_alike(stream.result(), calm[name], name)
    eventually(lambda: speculating.metric("ray_drystream_moves_total") == len(streams))


@pytest.mark.parametrize("server", ["speculating", "windowed"], indirect=True)
def test_an_adapter_beside_its_base_gives_the_scores_and_tokens_of_its_merged_weights(
    server, tmp_path
):
    import torch
    from transformers import AutoModelForCausalLM

    prompt = [300 + index * index % 7 for index in range(20)]

    def expected(folder):
        model = AutoModelForCausalLM.from_pretrained(folder)
        tokens = model.generate(
            torch.tensor([prompt]), max_new_tokens=6, do_sample=False
        )
        logprobs = model(tokens).logits[0, :-1].log_softmax(-1)
        return pytest.approx(
            logprobs.gather(1, tokens[0, 1:, None]).flatten().tolist(), abs=1e-3
        )

    def served(name):
        body = {
            "prompt": prompt,
            "echo": True,
            "logprobs": 0,
            "max_tokens": 6,
            "temperature": 0,
        }
        return server.post("/v1/completions", model=name, **body)["choices"][0][
            "logprobs"
        ]["token_logprobs"][1:]

    merged = adapters.merged(tmp_path / "merged", server.model, server.folder / "tuned")
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(served, ["base", "tuned"] * 2))
    assert together == [expected(server.model.folder), expected(merged)] * 2


def test_the_engine_is_sized_for_the_requests_that_its_replica_admits(windowed):
    assert (windowed.folder / "slots").read_text() == "6"
    assert windowed.props()["total_slots"] == 6
