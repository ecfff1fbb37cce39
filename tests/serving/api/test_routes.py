"""The routes' shapes, and what real clients send to them."""

import asyncio
import json
import pickle
import subprocess
import sys

import openai
import psutil
import pytest

import drystream
from drystream import Finish, Reasoning, Text, ToolCall
from harness.clients import replies
from harness.servers.server import (
    ENVIRONMENT,
    LOOPBACK_RAY,
    eventually,
    is_loopback,
    run_command,
)
from harness.tiny_models.models import SMOL, WEATHER
from tests.serving.conftest import SMOL_FLAGS
from tests.serving.output.test_tools import CALLS, THOUGHTS


def test_startup_shows_breakers_progress_and_a_request_to_try(smol):
    assert r'"\n"=198' in smol.output
    assert "Loading the" in smol.output
    assert f"curl {smol.url}/v1/completions" in smol.output
    assert r'token breaker "\n": "\n"=198' in smol.logs()


def test_health_is_503_while_the_model_loads(smol):
    seen = [status for status in smol.health_while_loading if status in (200, 503)]
    assert seen[0] == 503
    assert seen == sorted(seen, reverse=True)
    assert smol.http.get("/health").json() == {"status": "ok", "model": "ready"}
    assert list(smol.http.get("/replicas").json().values()) == [1]


def test_the_server_and_rays_own_services_listen_on_loopback(smol):
    for process in smol.descendants():
        # Serve offers no way to bind a replica's own port. Ray's token guards it.
        if "ServeReplica" not in process.cmdline()[0]:
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    assert is_loopback(connection.laddr.ip), process.cmdline()


def test_check_prints_what_props_does(smol):
    assert (
        run_command("check", "--json", *SMOL_FLAGS).stdout
        == json.dumps(smol.props(), indent=2) + "\n"
    )


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_client(smol):
    client = openai.OpenAI(base_url=f"{smol.url}/v1", api_key="unused")
    assert [model.id for model in client.models.list()] == [SMOL]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    ask = {"model": SMOL, "messages": question, "max_tokens": 9, "temperature": 0}
    whole = client.chat.completions.create(**ask)
    *chunks, last = client.chat.completions.create(
        **ask, stream=True, stream_options={"include_usage": True}
    )
    assert "Paris" in whole.choices[0].message.content
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        == whole.choices[0].message.content
    )
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert (
        client.completions.create(
            model=SMOL, prompt="1, 2, 3,", temperature=0, stop=","
        )
        .choices[0]
        .text
        == " 4"
    )
    with pytest.raises(openai.BadRequestError, match="dry_base"):
        client.completions.create(model=SMOL, prompt="a", extra_body={"dry_base": 0.5})


def test_tokenize_detokenize_and_apply_template(smol):
    reply = smol.post("/tokenize", content="hi 🦀<|im_end|>", with_pieces=True)[
        "tokens"
    ]
    assert [token["piece"] for token in reply] == [
        "hi",
        [32, 240, 159],
        [166],
        [128],
        "<|im_end|>",
    ]
    assert smol.post("/detokenize", tokens=[token["id"] for token in reply]) == {
        "content": "hi 🦀<|im_end|>",
        "prompt": "hi 🦀<|im_end|>",
    }
    assert (
        2
        not in smol.post("/tokenize", content="<|im_end|>", parse_special=False)[
            "tokens"
        ]
    )
    assert smol.post("/apply-template", messages=replies.HELLO)["prompt"].endswith(
        "Hello<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_typed_control_token_stays_text_in_a_chat_but_not_in_a_raw_prompt(smol):
    def chat_tokens(content):
        messages = [{"role": "user", "content": content}]
        return smol.post("/v1/chat/completions", messages=messages, max_tokens=1)[
            "usage"
        ]["prompt_tokens"]

    as_text = len(
        smol.post("/tokenize", content="<|im_end|>", parse_special=False)["tokens"]
    )
    assert chat_tokens("<|im_end|>") - chat_tokens("a") == as_text - 1 > 0
    assert (
        smol.post("/completion", prompt="<|im_end|>", n_predict=1)["tokens_evaluated"]
        == 1
    )


def test_what_sillytavern_sends(qwen3):
    props = qwen3.props()
    assert props["chat_template"]
    assert (
        props["default_generation_settings"]["n_ctx"],
        qwen3.http.get("/v1/models").json()["data"][0]["id"],
    ) == (
        4096,
        "tiny",
    )
    stops = [f"\nName {index}:" for index in range(40)] + ["", "\nMara:"]
    body = {
        "prompt": "Say",
        "n_predict": 30,
        "max_tokens": 30,
        "max_new_tokens": 30,
        "stop": stops,
        "stopping_strings": stops,
        "top_k": 0,
        "typical_p": 1,
        "typical": 1,
        "grammar": "",
        "json_schema": {},
        "rep_pen": 1.1,
        "repetition_penalty": 1.1,
        "repeat_penalty": 1.1,
        "repeat_last_n": 0,
        "rep_pen_range": 0,
        "mirostat": 0,
        "mirostat_mode": 0,
        "mirostat_tau": 5,
        "dynatemp_range": 0,
        "tfs": 1,
        "top_a": 0,
        "logit_bias": [[5, False], [6, -2.5]],
        "cache_prompt": True,
        "api_type": "llamacpp",
        "dry_multiplier": 0.8,
        "dry_sequence_breakers": ["\n", "Mara", "", "李雷"],
        "dry_penalty_last_n": 0,
        "samplers": [
            "penalties",
            "dry",
            "top_n_sigma",
            "top_k",
            "typ_p",
            "tfs_z",
            "typical_p",
            "top_p",
            "min_p",
            "xtc",
            "temperature",
        ],
    }
    chunks = qwen3.stream("/completion", **body | qwen3.say("Hi.\nMara: no"))
    assert (
        "".join(chunk["content"] for chunk in chunks),
        chunks[-1]["stopping_word"],
    ) == ("Hi.", "\nMara:")
    assert [warning.partition(":")[0] for warning in chunks[-1]["warnings"]] == [
        "repeat_penalty, repetition_penalty, rep_pen",
        "dry_multiplier",
        "dry_sequence_breakers",
    ]
    assert chunks[-1]["generation_settings"]["dry_sequence_breakers"] == [
        "\n",
        "Mara",
        "李雷",
    ]
    assert qwen3.post(
        "/completion",
        **body | {"seed": -1, "n_predict": 2, "max_tokens": -1, "max_new_tokens": None},
    )


def test_a_batch_of_prompts_with_n_and_logprobs(qwen3):
    body = {
        "prompt": ["one", [40, 41, 42]],
        "n": 2,
        "max_tokens": 3,
        "logprobs": 2,
        "seed": 7,
        "dry_multiplier": 1,
    }
    whole = qwen3.post("/v1/completions", **body)
    texts = [choice["text"] for choice in whole["choices"]]
    assert len(set(texts)) == 4
    assert (whole["usage"]["prompt_tokens"], whole["usage"]["completion_tokens"]) == (
        4,
        12,
    )
    assert all(
        "".join(choice["logprobs"]["tokens"]) == choice["text"]
        for choice in whole["choices"]
    )
    chunks = [chunk["choices"][0] for chunk in qwen3.stream("/v1/completions", **body)]
    assert [
        "".join(chunk["text"] for chunk in chunks if chunk["index"] == index)
        for index in range(4)
    ] == texts
    assert (
        len(
            {
                choice["text"]
                for choice in qwen3.post(
                    "/v1/completions", **body | {"temperature": 0}
                )["choices"]
            }
        )
        == 2
    )
    assert [
        reply["index"]
        for reply in qwen3.post("/completion", prompt=["a", "b"], n_predict=1)
    ] == [0, 1]


@pytest.mark.parametrize("route", ["/completion", "/v1/completions"])
def test_both_forms_of_logit_bias(qwen3, route):
    (yes,), (no,) = qwen3.model.tokens(["yes"]), qwen3.model.tokens(["no"])

    def text(bias, **fields):
        reply = qwen3.post(route, prompt="Say", max_tokens=1, logit_bias=bias, **fields)
        return reply.get("choices", [{}])[0].get("text", reply.get("content"))

    assert text({str(yes): 100}) == text([[yes, 100]]) == text([["yes", 100]]) == "yes"
    assert text([[no, False], [yes, 100]], **qwen3.say("no")) == "yes"


def test_python_clients_and_the_handle_give_the_same_events(qwen3):
    fields = {"tools": [WEATHER], "tfs": 0.5} | qwen3.say(
        *THOUGHTS["qwen3"], "One\u2028moment.", *CALLS["qwen3"]
    )

    def merged(events):
        *content, call, finish = events
        assert isinstance(call, ToolCall)
        assert isinstance(finish, Finish)
        assert finish.warnings == [
            "tfs: it had no effect, because drystream does not have that sampler"
        ]
        texts = [
            "".join(event.text for event in content if isinstance(event, kind))
            for kind in (Reasoning, Text)
        ]
        return [*texts, call.name, call.arguments, finish.reason]

    async def through_async_client():
        async with drystream.AsyncClient(qwen3.url) as client:
            return [event async for event in client.chat(replies.HELLO, **fields)]

    host = f"""
import pickle, ray, sys
from ray import serve
ray.init(address={qwen3.ray_address!r}, log_to_driver=False)
handle = serve.get_app_handle("drystream").options(stream=True)
pickle.dump(list(handle.chat.remote({replies.HELLO!r}, **{fields!r})), \
open(sys.argv[1], "wb"))
"""
    file = qwen3.folder / "events"
    subprocess.run(
        [sys.executable, "-c", host, file], env=ENVIRONMENT | LOOPBACK_RAY, check=True
    )
    expected = [
        "plan",
        "One\u2028moment.",
        "weather",
        {"city": "Oslo", "days": 2},
        "tool_calls",
    ]
    with drystream.Client(qwen3.url) as client:
        assert merged(list(client.chat(replies.HELLO, **fields))) == expected
        with pytest.raises(drystream.RequestError) as refusal:
            list(client.chat(replies.HELLO, top_p=2))
    assert refusal.value.field == "top_p"
    assert (
        merged(asyncio.run(through_async_client()))
        == merged(pickle.loads(file.read_bytes()))
        == expected
    )


def test_a_replica_refuses_token_ids_that_were_made_for_another_model(qwen3):
    host = f"""
import dataclasses, ray
from ray import serve
from drystream.core.messages import Request
ray.init(address={qwen3.ray_address!r}, log_to_driver=False)
(job,) = serve.get_deployment_handle("resolver", "drystream")\
.prepare.remote(Request([["Say"]])).result().jobs
model = serve.get_deployment_handle("model", "drystream").options(stream=True)
print(list(model.generate.remote(\
dataclasses.replace(job, model_identity="other"), "request")))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", host], env=ENVIRONMENT | LOOPBACK_RAY, text=True
    )
    assert "[UnavailableError('the model is being replaced')]" in output


def test_terminal_chat_dims_the_reasoning(qwen3):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    with qwen3.saying(*THOUGHTS["qwen3"], "[red]Done."):
        result = run_command(
            "chat", "--url", qwen3.url, input="Hello\nAgain\n", environment=terminal
        )
    assert result.stdout == "\x1b[2mplan\x1b[0m\n\n[red]Done.\n\n" * 2


def test_one_request_id_runs_through_the_logs_and_no_prompt_or_key_does(pieces):
    response = pieces.http.post(
        "/completion", json={"prompt": "swordfish", "n_predict": 1}
    )
    pieces.http.post(
        "/completion",
        json={"prompt": "swordfish", "dry_sequence_breakers": ["swordfish" * 9]},
    )
    request_id = response.headers["x-request-id"]

    def is_in_every_replicas_log():
        return all(
            request_id in pieces.logs(f"replica_drystream_{name}_*")
            for name in ("gateway", "resolver", "model")
        )

    eventually(is_in_every_replicas_log)
    assert "swordfish" not in pieces.logs()
    assert "correct horse" not in pieces.logs() + pieces.output
