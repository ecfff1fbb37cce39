"""Our reading of a model's files, beside that of transformers."""

import json
import shutil

import pytest
from transformers import AutoConfig, AutoTokenizer

from drystream import ConfigError
from drystream.config import EngineConfig
from drystream.resolver.loading.model_facts import ModelFacts


def facts_with(model, folder, **files):
    shutil.copy(model.folder / "tokenizer.json", folder)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return ModelFacts(EngineConfig(model=str(folder)))


def declared(text, special):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"content": text, "special": special} | flags


@pytest.mark.parametrize(
    "declarations",
    [
        lambda size: {
            "added_tokens_decoder": {
                size + 1: declared("<|end|>", special=True),
                size: declared("<note>", special=False),
            }
        },
        lambda size: {"added_tokens_decoder": {size: declared("<|end|>", False)}},
        lambda size: {"added_tokens_decoder": {size - 6: declared("<think>", True)}},
        lambda _: {"additional_special_tokens": ["<note>"]},
        lambda _: {"extra_special_tokens": {"image_token": "<note>"}},
    ],
)
def test_tokens_that_only_the_config_declares(tiny, tmp_path, declarations):
    model = tiny["pieces"]
    config = declarations(model.tokenizer.get_vocab_size())
    config |= {"eos_token": "<|end|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    facts = facts_with(model, tmp_path, tokenizer_config=config)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    text = "one<note>two<think><|end|>"
    assert facts.vocabulary.encode(text, add_special=True) == theirs.encode(text)
    assert facts.end_tokens == [theirs.eos_token_id]
    assert facts.vocabulary.special == {
        number for number, token in theirs.added_tokens_decoder.items() if token.special
    }


QWEN = {"model_type": "qwen2", "vocab_size": 640, "max_position_embeddings": 999}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gemma3", "text_config": {"hidden_size": 2560}},
        {"model_type": "llava", "vocab_size": 1000, "text_config": QWEN},
        {"model_type": "qwen2_5_omni", "thinker_config": {"text_config": QWEN}},
        pytest.param({"model_type": "gpt2"}, marks=pytest.mark.full),
        pytest.param({"model_type": "llava"}, marks=pytest.mark.full),
    ],
)
def test_sizes_that_are_nested_or_left_to_defaults(tiny, tmp_path, config):
    facts = facts_with(tiny["pieces"], tmp_path, config=config)
    theirs = AutoConfig.from_pretrained(tmp_path).get_text_config()
    assert facts.card()[:2] == (theirs.max_position_embeddings, theirs.vocab_size)
    assert len(facts.token_table().pieces) >= theirs.vocab_size


def test_a_language_model_inside_a_type_that_transformers_lacks(tiny, tmp_path):
    config = {"model_type": "internvl_chat", "llm_config": QWEN}
    assert facts_with(tiny["pieces"], tmp_path, config=config).card()[:2] == (999, 640)


def test_a_model_whose_logits_cannot_be_counted_is_not_served(tiny, tmp_path):
    facts = facts_with(tiny["pieces"], tmp_path, config={"max_seq_len": 64})
    with pytest.raises(ConfigError, match=r"hf_overrides\.vocab_size"):
        facts.card()
