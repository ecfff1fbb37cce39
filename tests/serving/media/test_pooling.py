"""Embeddings and scores of real models, beside those of sentence-transformers."""

import numpy as np
import openai
import pytest

from harness.clients.replies import HELLO
from harness.data import cases
from harness.servers.server import eventually
from tests.serving.api.test_openapi import check
from tests.serving.conftest import API_KEY

EMBED = "/v1/embeddings"
RERANK = "/v1/rerank"
TEXTS = [case for case in cases("pooling") if "input" in case]
PAIRS = [case for case in cases("pooling") if "query" in case]
SHORT, LONG = TEXTS[0], TEXTS[-1]


def embed(server, sent, **fields):
    reply = server.post(EMBED, model="embedder", input=sent, **fields)
    return np.array([each["embedding"] for each in reply["data"]])


def as_key(name):
    return {"Authorization": f"Bearer {name}"}


def test_embeddings_equal_those_of_sentence_transformers_and_keep_their_order(media):
    """OpenAI's client asks for base64. So many take several jobs, and a long reply."""
    many = TEXTS[:-1] * 40 + [LONG]
    client = openai.OpenAI(base_url=f"{media.url}/v1", api_key=API_KEY)
    reply = client.embeddings.create(
        model="embedder",
        input=[case["input"] for case in many],
        extra_body={"truncate_prompt_tokens": -1},
    )
    assert [each.index for each in reply.data] == list(range(len(many)))
    vectors = np.array([each.embedding for each in reply.data])
    assert abs(vectors - [case["embedding"] for case in many]).max() < 1e-3
    assert reply.usage.prompt_tokens == 40 * 33 + 256


def test_token_ids_are_embedded_as_they_are(media):
    tokens = media.post(
        "/tokenize", model="embedder", content=SHORT["input"], add_special=True
    )["tokens"]
    for sent in (tokens, [tokens]):
        assert embed(media, sent)[0] == pytest.approx(SHORT["embedding"], abs=1e-3)


def test_fewer_dimensions_are_the_first_ones_at_length_1(media):
    first = np.array(SHORT["embedding"][:32])
    (vector,) = embed(media, SHORT["input"], dimensions=32)
    assert vector == pytest.approx(first / np.linalg.norm(first), abs=1e-3)


def test_scores_equal_those_of_sentence_transformers_from_a_model_at_zero(media):
    assert media.http.get("/replicas").json()["reranker"] == 0
    for case in PAIRS:
        (result,) = media.post(
            RERANK,
            model="reranker",
            query=case["query"],
            documents=[case["document"]],
            truncate=True,
        )["results"]
        assert result["relevance_score"] == pytest.approx(case["score"], abs=1e-3)


@pytest.mark.parametrize("route", [RERANK, "/v2/rerank", "/rerank"])
def test_the_best_documents_come_first(media, route):
    best, other = PAIRS[0]["document"], PAIRS[1]["document"]
    reply = media.post(
        route,
        model="reranker",
        query=PAIRS[0]["query"],
        documents=["Bananas.", {"text": other}, best],
        top_n=2,
    )
    found = [(each["index"], each["document"]["text"]) for each in reply["results"]]
    assert found == [(2, best), (1, other)]
    check(media, RERANK, "post", reply)


def test_the_replies_have_their_shapes_and_name_an_unknown_field(media):
    reply = media.post(EMBED, model="embedder", input="a", dimension=3)
    check(media, EMBED, "post", reply)
    assert "did you mean dimensions" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        (EMBED, {"input": ["a", LONG["input"]]}, "input[1]: it is at least 514 tokens"),
        (EMBED, {"input": [[5, 40_000]]}, "input[0]: token ID 40000 is outside"),
        (EMBED, {"input": [2**40]}, "input[0]: token ID"),
        (EMBED, {"input": []}, "input: [] is not"),
        (EMBED, {"input": ["a", None]}, "input: null is neither"),
        (EMBED, {"input": ["a"] * 2049}, "input: 2049 is over the limit"),
        (EMBED, {"input": "a", "dimensions": 385}, "dimensions: it is 385"),
        (EMBED, {"input": "a", "model": "seeing"}, "use /v1/chat/completions"),
        (RERANK, {"query": "a", "documents": ["b"]}, "use /v1/embeddings"),
        ("/v1/messages", {"messages": HELLO}, "use /v1/embeddings"),
        ("/completion", {"prompt": "a", "model": "reranker"}, "use /v1/rerank"),
    ],
)
def test_a_refusal_names_its_cause(media, route, body, message):
    response = media.http.post(route, json={"model": "embedder"} | body)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def test_a_key_is_charged_for_the_tokens_of_its_inputs(media):
    def ask():
        body = {"model": "embedder", "input": ["word " * 18] * 2}
        return media.http.post(EMBED, json=body, headers=as_key("metered"))

    assert ask().headers["x-ratelimit-remaining-tokens"] == "20"
    assert ask().status_code == 429
    labels = {"model": "embedder", "key": "metered", "kind": "prompt"}
    eventually(lambda: media.metric("ray_drystream_tokens_total", **labels) == 40)
