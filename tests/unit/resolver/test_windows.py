"""A text that is encoded in windows has exactly the tokens of the whole text."""

import json
import random
from functools import cache

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from benchmarks.common import PROSE
from drystream import RequestError
from drystream.core.messages import Request
from drystream.resolver.tokenizer import windows
from drystream.resolver.tokenizer.vocabulary import Vocabulary
from harness.data import shared
from harness.tiny_models import models
from tests.unit.conftest import resolver_for

LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UNITS = [
    *"a =-\n\t7猫🦀é\u0301",
    "ab",
    "as",
    "the",
    " the",
    "123",
    "\r\n",
    "e\u0301",
    "天地玄黃",
    "<s>",
    "<|end|>",
]
NAMES = [
    "smol",
    "sentencepiece",
    "llama-3-words",
    "mistral-7b-v0.3",
    "phi-3-mini",
    "t5-small",
]


@cache
def load(name):
    if name == "sentencepiece":
        tokenizer = models.sentencepiece_tokenizer()
        tokenizer.add_tokens([AddedToken("<mask>", lstrip=True, normalized=False)])
    elif name in ("smol", "llama-3-words"):
        tokenizer = models.smol_tokenizer()
    else:
        tokenizer = Tokenizer.from_file(
            str(shared(f"tokenizers/{name}/tokenizer.json"))
        )
    if name == "llama-3-words":
        tokenizer.normalizer = normalizers.NFC()
        steps = [
            pre_tokenizers.Split(Regex(LLAMA_3_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(False, False, False),
        ]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer, Vocabulary(json.loads(tokenizer.to_str()))


def random_text(rng, length):
    text = ""
    while len(text) < length:
        size = rng.choice([1, 3, 50, 700, 3000, 9000])
        start = rng.randrange(len(PROSE) - size)
        prose = PROSE[start : start + size]
        mixture = "".join(rng.choices(rng.sample(UNITS, 3), k=size // 2))
        text += rng.choice(
            [prose, "".join(prose.split()), mixture, rng.choice(UNITS) * size]
        )
    return text


def assert_same_as_whole(name, text, add_special=False):
    tokenizer, vocabulary = load(name)
    whole = tokenizer.encode_batch_fast([text], add_special_tokens=add_special)[0].ids
    # pytest would take minutes over a diff.
    same = vocabulary.encode(text, add_special) == whole
    assert same, repr(text[:40])


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_CHARACTERS", 5000)


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "seeds",
    [range(2), pytest.param(range(2, 14), marks=pytest.mark.full)],
    ids=["few", "more"],
)
def test_mixed_texts(name, seeds):
    for seed in seeds:
        assert_same_as_whole(
            name, random_text(random.Random(seed), 30_000), add_special=seed % 2 == 0
        )


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("name", NAMES)
def test_runs_of_one_unit(name):
    for unit in UNITS:
        assert_same_as_whole(name, "x" + unit * (9001 // len(unit)) + "y")


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("phi-3-mini", "a<|end|>{}b"),
        ("sentencepiece", "a{}<mask>b"),
        ("t5-small", "a{}b"),
        ("llama-3-words", "a\n{}\nb"),
    ],
)
def test_spaces_that_reach_across_windows(name, text):
    assert_same_as_whole(name, text.format(" " * 20_000))


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.parametrize("unit", ["a", " ", "=", "猫", "7", "the quick fox "])
def test_bpe_is_never_given_more_than_a_window(name, unit):
    (tokenizer, vocabulary), lengths = load(name), []

    def encode(text):
        lengths.append(len(text))
        return tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    windows.encode_in_windows(
        "x" + unit * (36_000 // len(unit)), encode, vocabulary.can_cut
    )
    assert max(lengths) <= windows.WINDOW_CHARACTERS + 1


def test_a_prompt_of_several_windows_is_measured_to_the_token(tiny):
    model, text = tiny["qwen3"], PROSE[:80_000]
    tokens = model.tokenizer.encode(text).ids
    fits = resolver_for(model.folder, ctx_size=len(tokens) + 1)
    assert fits.prepare(Request([[text]])).jobs[0].prompt.tolist() == tokens
    with pytest.raises(RequestError, match=f"it is {len(tokens) + 1} tokens"):
        fits.prepare(Request([[text + " a"]]))
