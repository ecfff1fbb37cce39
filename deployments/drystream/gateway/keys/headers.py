"""A key's allowances, in the headers that each API's clients read."""

import math
from datetime import UTC, datetime, timedelta

from drystream.gateway.keys.ledger import Verdict

_KINDS = ("requests", "tokens")
_PARTS = ("limit", "remaining", "reset")
_OPENAI_FORM = "x-ratelimit-{part}-{kind}"
_ANTHROPIC_FORM = "anthropic-ratelimit-{kind}-{part}"
_SHOULD_RETRY = "x-should-retry"

NAMES = [_SHOULD_RETRY] + [
    form.format(kind=kind, part=part)
    for form in (_OPENAI_FORM, _ANTHROPIC_FORM)
    for kind in _KINDS
    for part in _PARTS
]


def rate_limit_headers(verdict: Verdict, for_anthropic: bool) -> dict[str, str]:
    headers = {}
    for kind, allowance in zip(_KINDS, (verdict.requests, verdict.tokens), strict=True):
        if allowance is None:
            continue
        seconds = math.ceil(allowance.seconds_until_full)
        if for_anthropic:
            form = _ANTHROPIC_FORM
            reset = f"{datetime.now(UTC) + timedelta(seconds=seconds):%FT%TZ}"
        else:
            form = _OPENAI_FORM
            reset = f"{seconds}s"
        values = (allowance.limit, allowance.remaining, reset)
        for part, value in zip(_PARTS, values, strict=True):
            headers[form.format(kind=kind, part=part)] = str(value)
    if verdict.retry_after == math.inf:
        headers[_SHOULD_RETRY] = "false"  # the SDKs of both obey this
    return headers
