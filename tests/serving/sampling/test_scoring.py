"""`echo` with `logprobs`.

A prompt's scores are those that the model gives when it writes the same tokens.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from drystream.model.cpu_build.scoring import ROWS_AT_ONCE

ROUTE = "/v1/completions"
SCORING = {"echo": True, "logprobs": 2, "max_tokens": 0, "temperature": 0}


def choices(server, **body):
    return server.post(ROUTE, **SCORING | body)["choices"]


def next_logprobs(server, prompt):
    """The two best tokens' log-probabilities, from generating."""
    return server.post(
        "/completion", prompt=prompt, n_predict=1, n_probs=2, temperature=0
    )["completion_probabilities"][0]


@pytest.mark.parametrize(
    "server",
    ["qwen3", "speculating"],
    indirect=True,
)
def test_scores_equal_those_of_generating_across_slices_and_with_a_cached_prefix(
    server,
):
    prompt = [300 + index * index % 47 for index in range(ROWS_AT_ONCE + 4)]
    expected = {}
    for position in (1, ROWS_AT_ONCE, ROWS_AT_ONCE + 1, ROWS_AT_ONCE + 3):
        expected[position] = next_logprobs(server, prompt[:position])["top_logprobs"]
        prompt[position] = expected[position][1]["id"]

    # In a batch, the prompts' slices do not begin at the step's first row.
    lengths = [3, ROWS_AT_ONCE + 1, len(prompt)]
    for length, choice in zip(
        lengths,
        choices(server, prompt=[prompt[:each] for each in lengths]),
        strict=True,
    ):
        logprobs = choice["logprobs"]
        assert len(logprobs["token_logprobs"]) == length
        assert (logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]) == (
            None,
            None,
        )
        for position in filter(lambda each: each < length, expected):
            best, second = expected[position]
            assert logprobs["token_logprobs"][position] == pytest.approx(
                second["logprob"], abs=1e-3
            )
            assert max(logprobs["top_logprobs"][position].values()) == pytest.approx(
                best["logprob"], abs=1e-3
            )


def test_the_reply_follows_the_prompt_whole_and_streamed(qwen3):
    body = (
        SCORING
        | {"prompt": "Déjà 東京,", "max_tokens": 9, "n": 2}
        | qwen3.say(" again")
    )
    whole = qwen3.post(ROUTE, **body | {"n": 1})["choices"][0]
    logprobs = whole["logprobs"]
    assert whole["text"] == "Déjà 東京, again"
    assert logprobs["text_offset"][logprobs["tokens"].index(" again")] == len(
        "Déjà 東京,"
    )

    chunks = [chunk["choices"][0] for chunk in qwen3.stream(ROUTE, **body)]
    first, second = (
        [chunk for chunk in chunks if chunk["index"] == index] for index in (0, 1)
    )
    assert "".join(chunk["text"] for chunk in first) == whole["text"]
    assert [
        offset for chunk in first for offset in chunk["logprobs"]["text_offset"]
    ] == logprobs["text_offset"]
    assert second[0]["text"].startswith("Déjà 東京,")


def test_scores_come_once_when_the_first_token_is_taken_back(qwen3):
    (scored,) = choices(qwen3, prompt="One two")
    (rewound,) = choices(
        qwen3,
        prompt="One two",
        max_tokens=1,
        banned_strings=["three"],
        **qwen3.say(" three"),
    )
    assert "three" not in rewound["text"]
    assert rewound["logprobs"]["token_logprobs"][:-1] == pytest.approx(
        scored["logprobs"]["token_logprobs"], abs=1e-3
    )


def test_with_no_tokens_to_write_only_the_prompt_comes_back(pieces):
    reply = pieces.post(ROUTE, **SCORING, prompt=["Hello world", [1]])
    text, lone_token = reply["choices"]
    assert (
        text["text"],
        text["finish_reason"],
        reply["usage"]["completion_tokens"],
    ) == ("Hello world", "length", 0)
    assert (text["logprobs"]["tokens"], text["logprobs"]["text_offset"]) == (
        ["<s>", " Hello", " world"],
        [0, 0, 5],
    )
    assert lone_token["logprobs"]["token_logprobs"] == [None]
    assert choices(pieces, prompt="Hello", logprobs=None)[0]["text"] == "Hello"


def test_a_long_prompt_takes_little_of_the_engines_memory(qwen3):
    """Scored in one piece, a step's logits would take over a gigabyte."""
    (engine,) = qwen3.descendants("VLLM::EngineCore")
    is_done = threading.Event()

    def most_memory():
        most = 0
        while not is_done.wait(0.005):
            most = max(most, engine.memory_info().rss)
        return most

    before = engine.memory_info().rss
    with ThreadPoolExecutor() as pool:
        peak = pool.submit(most_memory)
        try:
            (choice,) = choices(qwen3, prompt=list(range(1000, 5000)))
        finally:
            is_done.set()
    assert len(choice["logprobs"]["token_logprobs"]) == 4000
    assert peak.result() - before < 500 * 2**20


def test_too_many_scores_are_refused(qwen3):
    response = qwen3.http.post(
        ROUTE, json=SCORING | {"prompt": [[300] * 4000] * 3, "logprobs": 100}
    )
    assert response.status_code == 400
    assert "max_prompt_logprobs" in response.json()["error"]["message"]
