"""A few requests of each kind, to a server with this machine's defaults.

`scripts/check-gpu` runs these.

The model is random and needs no download. Biases decide each reply by a wide margin, so
that the precision of a GPU changes none of them.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from drystream.config.settings import has_cpu_build
from harness.clients import replies
from harness.servers.engine_device import ON_GPU, SMALL_CACHE, start_server
from harness.servers.server import LATE_COMPILATION, WATCHING_COMPILATION
from harness.tiny_models import models

pytestmark = pytest.mark.full

BEST, SECOND, THIRD = 300, 301, 302
RANKED = {"logit_bias": {BEST: 100, SECOND: 70, THIRD: 40}, "max_tokens": 8}
EVEN = {
    "logit_bias": dict.fromkeys(range(300, 320), 100),
    "max_tokens": 16,
    "temperature": 2,
}
PRESET = {
    "repeat_penalty": 1.01,
    "dry_multiplier": 0.01,
    "typical_p": 0.95,
    "top_p": 0.95,
    "min_p": 0.05,
}
PRESET |= {"xtc_probability": 0.5, "temperature": 0.8}


if has_cpu_build():

    @pytest.fixture
    def server(pieces):
        """The same model, which other tests have started anyway."""
        return pieces

else:

    @pytest.fixture(scope="module")
    def server(machine, tmp_path_factory):
        folder = tmp_path_factory.mktemp("each-kind")
        model = models.pieces(folder / "model")
        server = start_server(folder, *SMALL_CACHE, model=model)
        yield server
        assert server.stop() == []


def tokens(server, **fields):
    return server.post(
        "/completion", **{"prompt": "one two"} | fields, return_tokens=True
    )["tokens"]


def text_of(server, token_ids):
    return server.post("/detokenize", tokens=token_ids)["content"]


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 0.7},
        {"top_k": 5},
        {"top_p": 0.9},
        {"top_k": 5, "top_p": 0.9, "seed": 1},
        {"min_p": 0.1, "presence_penalty": 0.5},
        PRESET,
        PRESET | {"top_k": 40},
        {"top_n_sigma": 1},
        {"top_a": 0.5, "dynatemp_range": 0.5, "smoothing_factor": 0.3},
        {"mirostat": 1},
        {"mirostat": 2},
        {"min_p": 0.1, "adaptive_target": 0.5, "samplers": "ma"},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_every_sampler_takes_a_clear_favourite(server, sampling, streamed):
    reply = replies.completion(server, streamed, **RANKED | sampling)
    assert reply == {"content": text_of(server, [BEST] * 8), "finish_reason": "length"}


def test_dry_breaks_a_loop(server):
    steep = {"dry_multiplier": 1000, "dry_sequence_breakers": [], "temperature": 0}
    assert tokens(server, **RANKED | steep)[:4] == [BEST, BEST, BEST, SECOND]


def test_penalties_look_only_at_their_window(server):
    windowed = {"presence_penalty": 1000, "repeat_last_n": 2, "temperature": 0}
    assert tokens(server, **RANKED | windowed)[:6] == [BEST, SECOND, THIRD] * 2


def test_xtc_removes_the_top_choices(server):
    hot_first = {
        "samplers": ["top_k", "temperature", "xtc"],
        "top_k": 3,
        "temperature": 1000,
    }
    assert tokens(server, **RANKED | hot_first, xtc_probability=1) == [THIRD] * 8


def test_a_seed_repeats_a_reply(server):
    first, again, other = (
        tokens(server, **EVEN, seed=seed, top_k=20) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_logprobs(server):
    (choice,) = server.post(
        "/v1/completions", prompt="one", max_tokens=2, logprobs=3, ignore_eos=True
    )["choices"]
    assert len(choice["logprobs"]["token_logprobs"]) == 2
    assert all(-30 < logprob <= 0 for logprob in choice["logprobs"]["token_logprobs"])


def test_a_schema_holds_under_a_preset(server):
    schema = {"enum": ["yes", "no"]}
    reply = server.post(
        "/completion", prompt="one", json_schema=schema, max_tokens=50, **PRESET
    )
    assert json.loads(reply["content"]) in schema["enum"]


@pytest.mark.parametrize("dialect", [replies.chat, replies.message])
def test_chat(server, dialect):
    reply = dialect(server, True, **RANKED)
    assert reply["reasoning"] + reply["content"] == text_of(server, [BEST] * 8)


def test_a_mixed_batch_keeps_its_requests_apart(server):
    kinds = [PRESET, {"temperature": 0}, {"dry_multiplier": 0.001}, {"top_k": 3}]

    def reply(token):
        return tokens(
            server, **kinds[token % len(kinds)], logit_bias={token: 100}, max_tokens=8
        )

    favourites = range(270, 334)
    with ThreadPoolExecutor(len(favourites)) as pool:
        assert list(pool.map(reply, favourites)) == [
            [token] * 8 for token in favourites
        ]


@pytest.mark.skipif(not ON_GPU, reason="vLLM watches for this only on a GPU")
def test_no_request_compiled_a_kernel(server):
    logs = server.logs("worker-*")
    assert WATCHING_COMPILATION in logs
    assert LATE_COMPILATION not in logs
