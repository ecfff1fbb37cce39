import pytest

from drystream.errors import RequestError
from drystream.gateway.dialects.openai.chat import ChatRequest
from harness.tiny_models import models
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import read_request, resolver_for


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    model = models.pieces(tmp_path_factory.mktemp("model"), context=2**18)
    resolver = resolver_for(model.folder)
    return lambda fields: resolver.prepare(
        read_request(ChatRequest, fields).to_request()
    )


def test_a_reply_with_no_max_tokens_may_be_as_long_as_fits(prepare):
    prepared = prepare({"top_logprobs": 20})
    assert prepared.most_held_tokens == prepared.jobs[0].sampling.max_tokens == 99_864


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 64},
        {"n": 64, "top_logprobs": 100, "stream": True},
        {"n": 64, "top_logprobs": 100, "max_tokens": 324},
        {"top_logprobs": 5},
    ],
)
def test_these_are_not_limited(prepare, fields):
    assert prepare(fields).most_held_tokens is None


@pytest.mark.parametrize(
    "fields",
    [
        {"top_logprobs": 20, "max_tokens": 100_000},
        {"n": 64, "top_logprobs": 100, "stream": True, "tools": [WEATHER]},
        {"n": 64, "dry_trace": True, "stream": True},
    ],
)
def test_these_are_refused(prepare, fields):
    with pytest.raises(RequestError, match=r"max_tokens: .*max_reply_logprobs"):
        prepare(fields)
