"""One key at one gateway."""

import asyncio
from typing import Protocol

from drystream.config.keys import NamedKey
from drystream.gateway.keys.ledger import Report, Verdict, over_its_cap

_TURNS_OF_A_KEY = 8


class SharedLedger(Protocol):
    """The one `Ledger` of all gateways. It gets one gateway's calls in order."""

    gateway: str

    def report(self, reports: list[Report]) -> None: ...

    async def admit(
        self, report: Report, choices: int, prompt_tokens: int
    ) -> Verdict: ...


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
        self.unreported_tokens = 0
        self.parsing_turns = turns_of_a_key()
        self._choices = 0
        self._ledger = ledger

    @property
    def has_limits(self) -> bool:
        return bool(self.key and self.key.has_limits)

    async def admit(self, choices: int, prompt_tokens: int) -> Verdict:
        """Unless they are refused, the choices count until they are released."""
        cap = self.key and self.key.max_ongoing_requests
        if cap and self._choices + choices > cap:
            return over_its_cap(cap, choices)
        self._choices += choices
        if not self.has_limits:
            return Verdict()
        try:
            verdict = await self._ledger.admit(self.report(), choices, prompt_tokens)
        except asyncio.CancelledError:
            self.release(choices)
            raise
        if verdict.refusal:
            self.release(choices)
        return verdict

    def release(self, choices: int) -> None:
        self._choices -= choices
        if self.has_limits:
            self._ledger.report([self.report()])
        self.unreported_tokens = 0

    def report(self) -> Report:
        assert self.key
        tokens = self.unreported_tokens
        self.unreported_tokens = 0
        return Report(self._ledger.gateway, self.name, self.key, self._choices, tokens)
