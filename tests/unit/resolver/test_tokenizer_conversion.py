"""Models with no tokenizer.json, beside the libraries that their publishers use."""

import random

import pytest
import tiktoken
from mistral_common.protocol.instruct.messages import UserMessage
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from tiktoken.load import load_tiktoken_bpe

from drystream import ConfigError
from drystream.core.tokenizer_conversion import KIMI_WORDS
from drystream.resolver import report
from harness.inputs.random_calls import WORDS
from harness.tiny_models import packaging
from harness.tiny_models.models import edit
from tests.unit.conftest import chat_job, resolver_for

pytestmark = pytest.mark.full  # each conversion starts a process

MORE_WORDS = ["渡轮", "Ferry", "WE'LL", "it's", "1234567", "  ", "\r\n", "\t", "Паром"]


def texts():
    chance = random.Random(0)
    return ["".join(chance.choices(WORDS + MORE_WORDS, k=12)) for _ in range(300)]


def test_a_tiktoken_file_gives_the_tokens_of_tiktoken_and_runs_no_code(tmp_path):
    model = packaging.with_only_tiktoken(tmp_path / "kimi", "kimi-k2-thinking")
    resolver = resolver_for(model.folder)
    vocabulary = resolver.facts.vocabulary
    ranks = load_tiktoken_bpe(str(model.folder / "tiktoken.model"))
    own = tiktoken.Encoding(
        "kimi", pat_str=KIMI_WORDS, mergeable_ranks=ranks, special_tokens={}
    )
    for text in texts():
        assert vocabulary.encode(text) == own.encode(text)
    for name in ("<|im_end|>", "<|im_middle|>", "<|tool_call_end|>"):
        assert vocabulary.encode(name) == [model.id(name)]
    assert (resolver.facts.markers.family.name, report.warnings(resolver)) == (
        "kimi",
        [],
    )


def test_a_tekken_file_gives_the_tokens_and_the_prompt_of_mistrals_library(tmp_path):
    model = packaging.with_only_tekken(tmp_path / "nemo")
    model.resolver = resolver_for(model.folder)
    own = MistralTokenizer.from_file(model.folder / "tekken.json")
    for text in texts():
        expected = own.instruct_tokenizer.tokenizer.encode(text, bos=False, eos=False)
        assert model.resolver.facts.vocabulary.encode_bare(text) == expected
    request = ChatCompletionRequest(messages=[UserMessage(content="Hello")])
    assert list(chat_job(model).prompt) == own.encode_chat_completion(request).tokens
    assert model.resolver.facts.markers.family.name == "mistral"
    assert report.warnings(model.resolver) == []


def test_a_tokenizer_that_cannot_be_converted_is_refused_with_the_cause(tmp_path):
    foreign, broken, empty = (
        packaging.with_only_tiktoken(tmp_path / name, "own-kimi-k2").folder
        for name in ("foreign", "broken", "empty")
    )
    code = {"auto_map": {"AutoTokenizer": ["tokenization_acme.Acme", None]}}
    edit(foreign / "tokenizer_config.json", lambda config: config | code)
    (broken / "tiktoken.model").write_text("version https://git-lfs\n")
    (empty / "tiktoken.model").unlink()
    for folder, cause in [
        (foreign, "own code says how it cuts a text into words.*tokenization_acme"),
        (broken, "cannot be converted.*git-lfs"),
        (empty, "has no tokenizer.json, tekken.json or tiktoken.model"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            resolver_for(folder)
