"""What each key has used at all gateways together, and whether it may have more."""

import math
import time
from typing import NamedTuple

from cachetools import TTLCache
from throttled import MemoryStore, Throttled, per_min

from drystream.config.keys import NamedKey

SECONDS_BETWEEN_REPORTS = 1
_SECONDS_UNTIL_A_GATEWAY_IS_GONE = 10
_MOST_GATEWAYS = 1024


class Report(NamedTuple):
    """gateway → ledger, about one key."""

    gateway: str
    name: str
    key: NamedKey
    choices: int
    """In flight at that gateway. A total, so that a lost report leaves no error."""
    tokens: int
    """Used and not yet charged. Negative to give back what is left of a deposit."""


class Allowance(NamedTuple):
    limit: int
    remaining: int
    seconds_until_full: float


class Verdict(NamedTuple):
    requests: Allowance | None = None
    tokens: Allowance | None = None
    refusal: str = ""
    retry_after: float = 1
    """Infinite if the request is larger than the limit itself."""


def over_its_cap(cap: int, choices: int) -> Verdict:
    allowance = Allowance(cap, 0, 1)
    if choices > cap:
        refusal = f"{choices} choices are over this key's limit of {cap} in flight"
        return Verdict(allowance, None, f"{refusal} (max_ongoing_requests)", math.inf)
    refusal = f"this key has no room left in its limit of {cap} choices in flight"
    return Verdict(allowance, None, f"{refusal} (max_ongoing_requests)")


class _Bucket:
    """Holds a minute's worth, and refills evenly. What it cannot pay stays owed."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self._store = MemoryStore()
        self._owed = 0

    def set_limit(self, limit: int | None) -> None:
        if limit and limit != self.limit:
            quota = per_min(limit)
            self._limiter = Throttled(using="gcra", quota=quota, store=self._store)
        self.limit = limit

    def charge(self, amount: int) -> None:
        if not self.limit:
            return
        remaining = self._limiter.peek("bucket").remaining
        # What is given back must not fill it beyond the limit.
        self._owed = max(self._owed, remaining - self.limit) + amount
        paid = min(self._owed, remaining)
        if paid > 0 and not self._limiter.limit("bucket", paid).limited:
            self._owed -= paid

    def allowance(self) -> Allowance | None:
        if not self.limit:
            return None
        return Allowance(
            self.limit, max(self._left(), 0), self.seconds_until(self.limit)
        )

    def seconds_until(self, amount: int) -> float:
        if not self.limit:
            return 0
        if amount > self.limit:
            return math.inf
        return max(amount - self._left(), 0) * 60 / self.limit

    def _left(self) -> int:
        return self._limiter.peek("bucket").remaining - self._owed


class _Usage:
    def __init__(self) -> None:
        self.requests = _Bucket()
        self.tokens = _Bucket()
        self.choices_by_gateway: TTLCache[str, int] = TTLCache(
            _MOST_GATEWAYS, _SECONDS_UNTIL_A_GATEWAY_IS_GONE, time.monotonic
        )

    def verdict(self, refusal: str = "", retry_after: float = 1) -> Verdict:
        allowances = (self.requests.allowance(), self.tokens.allowance())
        return Verdict(*allowances, refusal, retry_after)


class Ledger:
    def __init__(self) -> None:
        self._usage: dict[str, _Usage] = {}

    def report(self, reports: list[Report]) -> None:
        for report in reports:
            usage = self._usage.get(report.name) or _Usage()
            self._usage[report.name] = usage
            usage.choices_by_gateway[report.gateway] = report.choices
            usage.requests.set_limit(report.key.requests_per_minute)
            usage.tokens.set_limit(report.key.tokens_per_minute)
            usage.tokens.charge(report.tokens)

    def admit(self, report: Report, choices: int, tokens: int) -> Verdict:
        """The report already counts the request's `choices`."""
        self.report([report])
        usage = self._usage[report.name]
        verdict = _refusal(usage, report.key, choices, tokens)
        if verdict:
            usage.choices_by_gateway[report.gateway] -= choices
            return verdict
        usage.requests.charge(1)
        usage.tokens.charge(tokens)
        return usage.verdict()


def _refusal(usage: _Usage, key: NamedKey, choices: int, tokens: int) -> Verdict | None:
    for_request = usage.requests.seconds_until(1)
    for_tokens = usage.tokens.seconds_until(tokens)
    if for_tokens > for_request:
        how_much = "all" if for_tokens == math.inf else "what is left"
        return usage.verdict(
            f"the request's {tokens} tokens are more than {how_much} of this "
            f"key's {key.tokens_per_minute} a minute (tokens_per_minute)",
            for_tokens,
        )
    if for_request:
        return usage.verdict(
            f"this key has used its {key.requests_per_minute} requests a minute "
            "(requests_per_minute)",
            for_request,
        )
    cap = key.max_ongoing_requests
    if cap and sum(usage.choices_by_gateway.values()) > cap:
        return over_its_cap(cap, choices)._replace(tokens=usage.tokens.allowance())
    return None
