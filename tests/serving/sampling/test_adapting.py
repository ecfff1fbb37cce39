"""The stages that adapt to the entropy, or to the tokens that were chosen."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients.floods import sending
from harness.data import cases
from harness.servers.server import eventually, sse_events
from tests.serving.conftest import on_both_runners

PREEMPTIONS = "ray_vllm_num_preemptions_total"
# Each learns so fast that starting again would change the reply.
CARRYING = [
    {"mirostat": 2, "mirostat_tau": 4, "mirostat_eta": 1},
    {"mirostat": 1, "mirostat_tau": 4, "mirostat_eta": 1},
    {"adaptive_target": 0.3, "adaptive_decay": 0.9, "top_k": 4},
]


@on_both_runners
def test_each_distribution_equals_llama_servers_after_the_same_tokens(server):
    """A case has llama-server's distribution after each of its likelier replies."""

    def compare(case):
        peek = {"n_probs": 100, "post_sampling_probs": True, "seed": 1}
        reply = server.post("/completion", **case["request"] | peek)
        tokens = []
        for position in reply["completion_probabilities"]:
            ours = {str(each["id"]): each["prob"] for each in position["top_probs"]}
            theirs = case["after"].get(" ".join(tokens))
            if theirs is None:
                break
            assert ours == pytest.approx(theirs, abs=1e-3), (case["request"], tokens)
            tokens.append(str(position["id"]))
        return len(tokens)

    with ThreadPoolExecutor(16) as pool:
        assert min(pool.map(compare, cases("adapting"))) >= 3


def seeded(settings, length):
    return settings | {"seed": 1, "max_tokens": length, "ignore_eos": True}


def test_carried_numbers_stay_apart_and_survive_preemption(pieces):
    def text(settings):
        body = seeded(settings, 150) | {"prompt": list(range(3, 303))}
        return pieces.post("/v1/completions", **body)["choices"][0]["text"]

    settings = [*CARRYING, *(each | {"temperature": 0.5} for each in CARRYING)]
    alone = list(map(text, settings))
    before = pieces.metric(PREEMPTIONS)
    with ThreadPoolExecutor(len(settings)) as pool:
        assert list(pool.map(text, settings)) == alone
    eventually(lambda: pieces.metric(PREEMPTIONS) > before)


def test_a_carried_number_survives_preemption_on_the_gpu_build(windowed):
    """On flat logits, the reply is greedy until μ has risen for some tokens."""
    flat = {"mirostat": 2, "mirostat_tau": 1, "mirostat_eta": 0.7, "temperature": 100}
    body = seeded(flat, 20) | {"prompt": "one", "priority": 5, "stream": True}
    calm = windowed.stream("/v1/completions", **body)
    before = windowed.metric(PREEMPTIONS)
    with sending(windowed) as send:
        lines = map(bytes.decode, send(None, **body).response)
        events = sse_events(lines)
        paused = [next(events) for _ in range(3)]
        assert send(None, n=6, max_tokens=2).response.status == 200
        paused += events
    assert text_of(paused) == text_of(calm)
    eventually(lambda: windowed.metric(PREEMPTIONS) > before)


def text_of(events):
    return "".join(choice["text"] for event in events for choice in event["choices"])


@pytest.mark.parametrize("settings", CARRYING[1:], ids=lambda each: next(iter(each)))
def test_under_speculation_they_are_refused_by_name(speculating, settings):
    body = settings | {"prompt": "one", "max_tokens": 1}
    response = speculating.http.post("/v1/completions", json=body)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(
        f"{next(iter(settings))}: it cannot run under speculative decoding"
    )
