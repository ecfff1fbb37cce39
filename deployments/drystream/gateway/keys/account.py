"""One key at one gateway."""

import asyncio
from typing import Protocol

from drystream.config.keys import NamedKey
from drystream.gateway.keys.ledger import Report, Verdict, over_its_cap

_TURNS_OF_A_KEY = 8
_MOST_DEPOSIT_OF_A_CHOICE = 1024


class SharedLedger(Protocol):
    """The one `Ledger` of all gateways. It gets one gateway's calls in order."""

    gateway: str

    def report(self, reports: list[Report]) -> None: ...

    async def admit(self, report: Report, choices: int, tokens: int) -> Verdict: ...


class Work(Protocol):
    """What a request has an engine do: a reply, or a batch of inputs to pool."""

    @property
    def prompt_tokens(self) -> int: ...

    @property
    def max_tokens(self) -> list[int]:
        """One for each choice."""

    @property
    def used_tokens(self) -> int: ...


def turns_of_a_key() -> asyncio.Semaphore:
    """In front of a queue, it bounds how much of one key's work the others wait for."""
    return asyncio.Semaphore(_TURNS_OF_A_KEY)


class Account:
    def __init__(self, name: str, key: NamedKey | None, ledger: SharedLedger) -> None:
        self.name = name
        self.key = key
        """None on a server that needs no key."""
        self.requests = 0
        """In flight, on any route."""
        self.parsing_turns = turns_of_a_key()
        self._ledger = ledger
        self._choices = 0
        self._charged: dict[Work, int] = {}
        """What is in flight, with the tokens that the ledger has taken."""

    @property
    def has_limits(self) -> bool:
        return bool(self.key and self.key.has_limits)

    async def admit(self, work: Work) -> Verdict:
        """Whatever the verdict, the work has to be released."""
        choices = len(work.max_tokens)
        cap = self.key and self.key.max_ongoing_requests
        if cap and self._choices + choices > cap:
            return over_its_cap(cap, choices)
        self._choices += choices
        self._charged[work] = 0
        if not self.has_limits:
            return Verdict()
        deposit = self._deposit(work)
        self._charged[work] = deposit
        try:
            verdict = await self._ledger.admit(self._report(0), choices, deposit)
        except asyncio.CancelledError:
            self._charged[work] = 0  # the ledger may have refused it
            raise
        if verdict.refusal:
            self._charged[work] = 0
        return verdict

    def release(self, work: Work) -> None:
        if work not in self._charged:
            return
        charged = self._charged.pop(work)
        self._choices -= len(work.max_tokens)
        if self.has_limits:
            self._ledger.report([self._report(work.used_tokens - charged)])

    def progress(self) -> Report:
        """Charges what the running replies have used beyond their deposits."""
        tokens = 0
        for work, charged in self._charged.items():
            self._charged[work] = max(charged, work.used_tokens)
            tokens += self._charged[work] - charged
        return self._report(tokens)

    def _deposit(self, work: Work) -> int:
        """Without one, any number of long replies could start on a few tokens."""
        assert self.key
        lengths = work.max_tokens
        expected = sum(min(length, _MOST_DEPOSIT_OF_A_CHOICE) for length in lengths)
        room = (self.key.tokens_per_minute or 0) - work.prompt_tokens
        return work.prompt_tokens + min(expected, max(room, 0))

    def _report(self, tokens: int) -> Report:
        assert self.key
        return Report(self._ledger.gateway, self.name, self.key, self._choices, tokens)
