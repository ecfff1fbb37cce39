"""A key's limits, as its clients see them. `tests/cluster` has two gateways."""

from datetime import UTC, datetime

import anthropic
import openai
import pytest

from harness.clients import replies
from harness.clients.floods import endless, sending
from harness.servers.server import eventually


def ask(server, key, **fields):
    body = {"prompt": [300] * 10, "max_tokens": 1} | fields
    return server.http.post("/v1/completions", json=body, headers={"x-api-key": key})


def test_a_cap_counts_choices(fragile):
    too_many = ask(fragile, "capped", n=5)
    assert (too_many.status_code, too_many.headers["x-should-retry"]) == (429, "false")
    with sending(fragile) as send:
        assert send("capped", **endless(fragile, n=3)).response.status == 200
        refused = ask(fragile, "capped", n=2)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert refused.headers["x-ratelimit-limit-requests"] == "4"
        assert ask(fragile, "capped").status_code == 200
    eventually(lambda: ask(fragile, "capped", n=4).status_code == 200)


def test_requests_per_minute_in_the_headers_of_each_sdk(fragile):
    options = {"api_key": "two-a-minute", "max_retries": 0}
    asking = {"model": "", "messages": replies.HELLO, "max_tokens": 1}
    chat = openai.OpenAI(base_url=f"{fragile.url}/v1", **options).chat.completions
    messages = anthropic.Anthropic(base_url=fragile.url, **options).messages

    first = chat.with_raw_response.create(**asking).headers
    parts = [
        first[f"x-ratelimit-{x}-requests"] for x in ("limit", "remaining", "reset")
    ]
    assert parts == ["2", "1", "30s"]
    messages.create(**asking)
    with pytest.raises(anthropic.RateLimitError, match="requests_per_minute") as caught:
        messages.create(**asking)
    headers = caught.value.response.headers
    assert 0 < int(headers["retry-after"]) <= 30
    assert headers["anthropic-ratelimit-requests-remaining"] == "0"
    reset = datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"])
    assert reset > datetime.now(UTC)
    assert ask(fragile, "light").status_code == 200


def test_a_request_needs_the_tokens_of_its_prompt_and_a_deposit(fragile):
    too_long = ask(fragile, "metered", prompt=[300] * 61)
    assert (too_long.status_code, too_long.headers["x-should-retry"]) == (429, "false")
    assert ask(fragile, "metered").headers["x-ratelimit-remaining-tokens"] == "49"
    refused = ask(fragile, "metered", max_tokens=50)
    assert "the request's 60 tokens are more than what is left" in refused.text


def test_tokens_past_the_deposit_are_owed(fragile):
    reply = ask(fragile, "debtor", max_tokens=200, ignore_eos=True)
    assert reply.headers["x-ratelimit-remaining-tokens"] in ("0", "1")
    assert reply.json()["usage"]["completion_tokens"] == 200
    refused = ask(fragile, "debtor")
    assert (refused.status_code, "tokens_per_minute" in refused.text) == (429, True)
    assert 120 < int(refused.headers["retry-after"]) <= 161
