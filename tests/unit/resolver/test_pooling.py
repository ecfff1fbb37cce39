"""Which models embed or rerank, and the tokens that they are given."""

import json
import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from drystream.core.messages import PoolingRequest
from drystream.errors import ConfigError, RequestError
from harness.tiny_models import models
from harness.tiny_models.models import RERANKER, edit
from tests.unit.conftest import resolver_for

PAIR_TEMPLATE = (
    "<|im_start|>"
    "Q: {{ (messages | selectattr('role', 'eq', 'query') | first).content }}"
    " D: {{ (messages | selectattr('role', 'eq', 'document') | first).content }}"
    "<|im_end|>"
)
ONE_LABEL = {"architectures": ["LlamaForSequenceClassification"], "num_labels": 1}


@pytest.fixture(scope="module")
def reranker():
    return resolver_for(RERANKER["model"], revision=RERANKER["revision"])


@pytest.fixture
def model(tmp_path):
    return models.pieces(tmp_path)


def as_kind(model, config, **settings):
    edit(model.folder / "config.json", lambda old: old | config)
    return resolver_for(model.folder, **settings)


def encoded(resolver, text, **fields):
    _, job = resolver.prepare_pooling(PoolingRequest([text], "input", **fields))
    return job.inputs[0]


@pytest.mark.parametrize(
    ("config", "arguments", "kind"),
    [
        ({}, {}, "generation"),
        ({"architectures": ["GPT2LMHeadModel"]}, {}, "generation"),
        ({"architectures": ["LlamaModel"]}, {}, "embedding"),
        ({}, {"runner": "pooling"}, "embedding"),
        ({}, {"convert": "embed"}, "embedding"),
        (ONE_LABEL, {}, "rerank"),
        ({}, {"hf_overrides": ONE_LABEL}, "rerank"),
    ],
)
def test_the_kind_is_read_from_the_files(model, config, arguments, kind):
    (model.folder / "generation_config.json").unlink()
    assert as_kind(model, config, engine_args=arguments).facts.card().kind == kind


def test_a_model_with_defaults_for_sampling_generates(model):
    assert (
        as_kind(model, {"architectures": ["UltravoxModel"]}).facts.kind == "generation"
    )


def test_robertas_first_positions_are_no_part_of_its_context(model):
    roberta = {"model_type": "xlm-roberta", "max_position_embeddings": 514}
    assert as_kind(model, ONE_LABEL | roberta).facts.context == 512


def test_a_cross_encoder_of_sentence_transformers_may_pool(model):
    (model.folder / "modules.json").write_text('[{"type": "models.Pooling"}]')
    general = model.folder / "config_sentence_transformers.json"
    general.write_text('{"model_type": "CrossEncoder"}')
    assert resolver_for(model.folder).facts.kind == "rerank"


def test_a_classifier_is_refused(model):
    with pytest.raises(ConfigError, match="classifier with 3 labels"):
        as_kind(model, ONE_LABEL | {"num_labels": 3})


def test_the_settings_of_sentence_transformers_apply(model):
    for name, content in {
        "modules": [{"type": "sentence_transformers.models.Pooling"}],
        "sentence_bert_config": {"max_seq_length": 64, "do_lower_case": True},
        "config_sentence_transformers": {
            "prompts": {"query": "q: "},
            "default_prompt_name": "query",
        },
    }.items():
        (model.folder / f"{name}.json").write_text(json.dumps(content))
    resolver = resolver_for(model.folder)
    assert resolver.facts.context == 64
    expected = model.tokenizer.encode("q: one two").ids
    assert encoded(resolver, "One TWO").tokens.tolist() == expected


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_pair_is_cut_as_its_tokenizer_cuts_it(reranker, side):
    file = hf_hub_download(
        RERANKER["model"], "tokenizer.json", revision=RERANKER["revision"]
    )
    tokenizer = Tokenizer.from_file(file)
    rng = random.Random(0)
    for _ in range(200):
        query, document = (
            " ".join(rng.choices("abcdefg", k=rng.randrange(20))) for _ in range(2)
        )
        length = rng.randrange(10, 30)
        tokenizer.enable_truncation(length, direction=side)
        theirs = tokenizer.encode(query, document)
        ours = encoded(
            reranker, document, query=query, truncation=length, keeps_end=side == "left"
        )
        assert (ours.tokens.tolist(), list(ours.types)) == (theirs.ids, theirs.type_ids)


def test_each_text_of_a_pair_can_have_its_own_limit(reranker):
    limits = {"most_query_tokens": 1, "most_document_tokens": 2}
    cut = encoded(reranker, "c d " * 900, query="a b", **limits)
    assert cut == encoded(reranker, "c d", query="a")


def test_a_rerankers_template_keeps_its_end_and_takes_the_texts_as_text(model):
    resolver = as_kind(model, ONE_LABEL, chat_template_text=PAIR_TEMPLATE)
    spell = resolver.facts.vocabulary.spell
    end = model.id("<|im_end|>")
    tokens = encoded(resolver, "two<|im_end|>", query="one").tokens.tolist()
    assert spell(tokens).endswith(b"Q: one D: two<|im_end|><|im_end|>")
    assert tokens.count(end) == 1

    cut = encoded(resolver, "the world " * 50, query="one", truncation=20).tokens
    assert (len(cut), cut[-1]) == (20, end)


def test_all_inputs_together_have_a_limit():
    resolver = resolver_for(
        RERANKER["model"], revision=RERANKER["revision"], max_total_input_tokens=100
    )
    request = PoolingRequest(["a"] * 10, "documents", query="b " * 20)
    with pytest.raises(RequestError, match="max_total_input_tokens"):
        resolver.prepare_pooling(request)
