"""One key at one gateway."""

import asyncio
from typing import Protocol

from drystream.config.keys import NamedKey
from drystream.gateway.generation.reply import Reply
from drystream.gateway.keys.ledger import Report, Verdict, over_its_cap

_TURNS_OF_A_KEY = 8
_MOST_DEPOSIT_OF_A_CHOICE = 1024


class SharedLedger(Protocol):
    """The one `Ledger` of all gateways. It gets one gateway's calls in order."""

    gateway: str

    def report(self, reports: list[Report]) -> None: ...

    async def admit(self, report: Report, choices: int, tokens: int) -> Verdict: ...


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
        self._charged: dict[Reply, int] = {}
        """The replies in flight, each with the tokens that the ledger has taken."""

    @property
    def has_limits(self) -> bool:
        return bool(self.key and self.key.has_limits)

    async def admit(self, reply: Reply) -> Verdict:
        """Whatever the verdict, the reply has to be released."""
        choices = len(reply.choices)
        cap = self.key and self.key.max_ongoing_requests
        if cap and self._choices + choices > cap:
            return over_its_cap(cap, choices)
        self._choices += choices
        self._charged[reply] = 0
        if not self.has_limits:
            return Verdict()
        deposit = self._deposit(reply)
        self._charged[reply] = deposit
        try:
            verdict = await self._ledger.admit(self._report(0), choices, deposit)
        except asyncio.CancelledError:
            self._charged[reply] = 0  # the ledger may have refused it
            raise
        if verdict.refusal:
            self._charged[reply] = 0
        return verdict

    def release(self, reply: Reply) -> None:
        if reply not in self._charged:
            return
        charged = self._charged.pop(reply)
        self._choices -= len(reply.choices)
        if self.has_limits:
            self._ledger.report([self._report(reply.used_tokens - charged)])

    def progress(self) -> Report:
        """Charges what the running replies have used beyond their deposits."""
        tokens = 0
        for reply, charged in self._charged.items():
            self._charged[reply] = max(charged, reply.used_tokens)
            tokens += self._charged[reply] - charged
        return self._report(tokens)

    def _deposit(self, reply: Reply) -> int:
        """Without one, any number of long replies could start on a few tokens."""
        assert self.key
        lengths = [choice.job.sampling.max_tokens for choice in reply.choices]
        expected = sum(min(length, _MOST_DEPOSIT_OF_A_CHOICE) for length in lengths)
        room = (self.key.tokens_per_minute or 0) - reply.prompt_tokens
        return reply.prompt_tokens + min(expected, max(room, 0))

    def _report(self, tokens: int) -> Report:
        assert self.key
        return Report(self._ledger.gateway, self.name, self.key, self._choices, tokens)
