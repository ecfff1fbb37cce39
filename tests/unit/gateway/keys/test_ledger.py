import math
import time

import pytest

from drystream.config.keys import NamedKey, key_digest
from drystream.gateway.keys.ledger import Ledger, Report


@pytest.fixture
def wait(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def report(gateway="a", choices=1, tokens=0, **limits):
    return Report(
        gateway, "ann", NamedKey(sha256=key_digest("k"), **limits), choices, tokens
    )


def test_a_cap_adds_up_the_gateways_and_forgets_one_that_is_gone(wait):
    ledger = Ledger()

    def admits(gateway, held, choices):
        sent = report(gateway, held + choices, max_ongoing_requests=4)
        return not ledger.admit(sent, choices, 0).refusal

    assert [admits("a", 0, 3), admits("b", 0, 2), admits("c", 0, 1)] == [
        True,
        False,
        True,
    ]
    wait(11)
    assert admits("b", 0, 4)


def test_a_request_gets_in_after_its_retry_after_and_refusals_cost_nothing(wait):
    ledger = Ledger()
    sent = report(requests_per_minute=6)
    verdicts = [ledger.admit(sent, 1, 0) for _ in range(20)]
    assert [not each.refusal for each in verdicts] == [True] * 6 + [False] * 14
    wait(verdicts[-1].retry_after)
    assert [not ledger.admit(sent, 1, 0).refusal for _ in range(2)] == [True, False]


def test_long_replies_keep_to_the_rate_over_time(wait):
    ledger = Ledger()
    limit = {"tokens_per_minute": 600}
    used = 0
    for _ in range(3600):
        is_admitted = not ledger.admit(report(**limit), 1, 100).refusal
        ledger.report([report(tokens=2000 * is_admitted, **limit)])
        used += 2100 * is_admitted
        wait(1)
    assert 60 * 600 <= used <= 61 * 600 + 2100


def test_a_prompt_that_was_given_back_can_be_sent_again(wait):
    ledger = Ledger()
    sent = report(tokens_per_minute=100)
    assert ledger.admit(sent, 1, 101).retry_after == math.inf
    assert ledger.admit(sent, 1, 90).tokens.remaining == 10
    ledger.report([sent._replace(tokens=-90)])
    assert ledger.admit(sent, 1, 90).tokens.remaining == 10


def test_a_new_limit_applies_at_once(wait):
    ledger = Ledger()
    assert not ledger.admit(report(requests_per_minute=1), 1, 0).refusal
    assert ledger.admit(report(requests_per_minute=1), 1, 0).refusal
    wait(1)
    assert not ledger.admit(report(requests_per_minute=600), 1, 0).refusal
