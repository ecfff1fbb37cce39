import random

import numpy as np
import pytest
from tokenizers import Tokenizer

from drystream.config import load_config
from drystream.errors import ConfigError
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from harness.data import cases, shared


def breakers(folder, tokens=None, texts=None):
    flags = {
        "model": str(folder),
        "dry_sequence_breakers": tokens,
        "dry_sequence_breaker_text": texts,
    }
    config = load_config(flags, {}, None)
    return Resolver(ModelFacts(config), config).breakers


def sequences(table):
    count, _, *rest = np.frombuffer(table, np.int32).tolist()
    heads, offsets, tails = rest[:count], rest[count : 2 * count], rest[2 * count :]
    return {
        (head, *tails[at + 1 : at + 1 + tails[at]])
        for head, at in zip(heads, offsets, strict=True)
    }


@pytest.mark.parametrize(
    "case", cases("breakers"), ids=lambda case: f"{case['tokenizer']} {case['flags']}"
)
def test_recorded_case(case):
    folder = shared(f"tokenizers/{case['tokenizer']}")
    if "ids" in case:
        assert breakers(folder, case["flags"]) == case["ids"]
    else:
        with pytest.raises(ConfigError) as error:
            breakers(folder, case["flags"])
        assert case["error_names"] in str(error.value)


def test_flags_on_our_own_sentencepiece_vocabulary(tiny):
    model = tiny["pieces"]
    found = breakers(model.folder, [r"\n,, ,s", r"\,,\\,</s>", "\\"], [r"a,b\t\q"])
    assert found == [
        *map(model.id, ["<0x0A>", "▁", "s", ",", "\\", "</s>"]),
        "a,b\t\\q",
    ]
    assert breakers(model.folder) == ["\n", ":", '"', "*"]
    assert (
        breakers(model.folder, ["none"]) == breakers(model.folder, texts=["none"]) == []
    )


@pytest.mark.parametrize(
    ("tokens", "texts", "message"),
    [
        (
            [r"\n\n"],
            None,
            (
                r'(?s)"\\n\\n" must be exactly one token, but it is 2 tokens: '
                r'"\\n"=13, "\\n"=13.*-text'
            ),
        ),
        (["▁"], None, "1 token that does not spell it"),
        ([":", ","], None, "commas separate"),
        (["none,:"], None, "none clears"),
        (["\udcff"], None, "--dry-sequence-breaker"),
        (None, [""], "empty"),
        (None, ["é" * 21], "42 bytes"),
        (None, ["1" * 22], "22 tokens"),
    ],
)
def test_a_bad_breaker_is_explained(tiny, tokens, texts, message):
    with pytest.raises(ConfigError, match=message):
        breakers(tiny["pieces"].folder, tokens, texts)


@pytest.mark.parametrize("name", ["qwen3", "pieces"])
def test_the_index_finds_what_a_scan_of_the_vocabulary_does(tiny, name):
    facts, rng = tiny[name].resolver.facts, random.Random(0)
    texts = ["\n", "\n\n", "Zarnok said", " the", "e", "李雷", "<|im_end|>x", "aa"]
    for text in texts + [
        "".join(rng.choices("aest \n.", k=rng.randint(1, 5))) for _ in range(12)
    ]:
        wanted, expected = text.encode(), set()
        tails = {
            cut: facts.vocabulary.encode_rest(wanted[cut:])
            for cut in range(1, len(wanted))
        }
        assert all(
            facts.vocabulary.spell(tail) == wanted[cut:] for cut, tail in tails.items()
        )
        for token, piece in enumerate(facts.vocabulary.pieces):
            if wanted in piece:
                expected.add((token,))
            else:
                expected |= {
                    (token, *tail)
                    for cut, tail in tails.items()
                    if piece.endswith(wanted[:cut])
                }
        assert sequences(facts.breakers.table([text])) == expected, text


def test_the_cache_is_bounded(tiny):
    cache = tiny["pieces"].resolver.facts.breakers
    first = cache.table([0, "x"])
    assert cache.table(["x", 0]) is first
    for index in range(5000):
        cache.table([index % 100, 100 + index // 100])
    assert cache.table([0, "x"]) is not first


@pytest.mark.parametrize("name", ["phi-3-mini", "mistral-7b-v0.3"])
def test_pieces_spell_what_the_tokenizer_decodes(name):
    folder = shared(f"tokenizers/{name}")
    vocabulary = ModelFacts(load_config({"model": str(folder)}, {}, None)).vocabulary
    tokens = vocabulary.encode("Hello  wörld\n\t🦀 猫 x")
    assert vocabulary.spell(tokens).decode() == " " + Tokenizer.from_file(
        str(folder / "tokenizer.json")
    ).decode(tokens)
