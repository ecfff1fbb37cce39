"""One choice's tokens so far. The newest are held until nothing can take them back."""

from array import array
from collections.abc import Callable
from dataclasses import replace

from drystream.gateway.lookahead import Cause, Lookahead, Objection
from drystream.gateway.notice import Notice, cut_short
from drystream.messages import Candidates, Chunk, Job, Repeat

_LONGEST_LAG = (
    256  # a rewind reads this many tokens again at most, while the other streams wait
)


class Draft:
    """`add` the chunks of `next_job()`, and `take` the final tokens. Those never depend on the batching."""

    def __init__(
        self,
        job: Job,
        lookahead: Lookahead,
        max_rewinds: int,
        on_rewind: Callable[[Cause], None],
    ) -> None:
        self._job = job
        self._max_rewinds = max_rewinds
        self._on_rewind = on_rewind
        self._tokens_banned = 0
        self._tokens = array("i")
        self._taken = 0
        self._untaken_logprobs: list[Candidates] = []
        self._untaken_repeats: dict[int, list[Repeat]] = {}
        self._bans: dict[int, tuple[int, ...]] = {}
        """By position. Each holds for as long as the tokens before it stand."""
        self._ahead = lookahead
        self._behind = lookahead.copy() if lookahead.is_needed else lookahead
        """Reads only final tokens, so that a rewind need not start from the first one."""
        self._last_cause: Cause = "banned_strings"
        self.is_finished = job.sampling.max_tokens == 0 and not job.scores_prompt
        self.prompt_logprobs: list[Candidates] = []
        self.notice: Notice | None = None
        """Why the reply ends early, if it does."""

    def next_job(self) -> Job:
        return replace(
            self._job,
            kept=self._tokens[:],
            banned_next=self._bans.get(len(self._tokens), ()),
            scores_prompt=self._job.scores_prompt and not self.prompt_logprobs,
        )

    def add(self, chunk: Chunk) -> bool:
        """False if the draft has no use for more of this engine request."""
        if chunk.prompt_logprobs:
            self.prompt_logprobs = chunk.prompt_logprobs
        if chunk.repeats:
            self._untaken_repeats |= chunk.repeats
        if not self._ahead.is_needed:
            self._tokens.extend(chunk.tokens)
            self._untaken_logprobs += chunk.logprobs or ()
            self.is_finished = chunk.last
            return not chunk.last

        for index, token in enumerate(chunk.tokens):
            if objection := self._append(
                token, chunk.logprobs[index] if chunk.logprobs else None
            ):
                self._obey(objection)
                return False
            if self._ahead.has_ended:
                self._finish()
                return False
        if chunk.last and not chunk.tokens and len(self._tokens) in self._bans:
            self._give_up("no other token can come next")
        elif chunk.last:
            self._finish()
        return not chunk.last

    def take(self) -> Chunk:
        """The tokens that have become final since the last call."""
        is_holding = self._ahead.is_needed and not self.is_finished
        end = self._ahead.settled if is_holding else len(self._tokens)
        tokens = self._tokens[self._taken : end].tolist()
        self._taken = end
        if is_holding and end - self._behind.length > _LONGEST_LAG:
            self._behind.settle(self._tokens[self._behind.length : end])
        logprobs = self._untaken_logprobs[: len(tokens)]
        del self._untaken_logprobs[: len(tokens)]
        return Chunk(
            tokens, self.is_finished, logprobs=logprobs, repeats=self._take_repeats(end)
        )

    def _take_repeats(self, end: int) -> dict[int, list[Repeat]] | None:
        untaken = self._untaken_repeats
        if not untaken:
            return None
        return {
            position: untaken.pop(position)
            for position in list(untaken)
            if position < end
        }

    def _append(self, token: int, candidates: Candidates | None) -> Objection | None:
        self._tokens.append(token)
        if candidates:
            self._untaken_logprobs.append(candidates)
        return self._ahead.read(token)

    def _obey(self, objection: Objection) -> None:
        cause, position, replacement = objection
        unwanted = self._tokens[position]
        banned = self._bans.get(position, ())
        self._last_cause = cause
        self._go_back(position)
        self._tokens_banned += replacement is None
        if self._tokens_banned > self._max_rewinds:
            self._give_up(f"it has gone back {self._max_rewinds} times (max_rewinds)")
            return
        self._on_rewind(cause)
        if replacement is None:
            self._bans[position] = (*banned, unwanted)
        elif replacement in banned:
            self._give_up(
                "the marker that closes the thought is part of a banned phrase"
            )
        else:
            self._force(replacement)

    def _force(self, token: int) -> None:
        top = self._job.logprobs
        certain = None if top is None else Candidates(0.0, [(token, 0.0)][:top])
        if objection := self._append(token, certain):
            self._obey(objection)
        elif (
            self._ahead.has_ended or len(self._tokens) == self._job.sampling.max_tokens
        ):
            self._finish()

    def _go_back(self, position: int) -> None:
        settled = min(self._ahead.settled, position)
        del self._tokens[position:]
        del self._untaken_logprobs[position - self._taken :]
        self._untaken_repeats = {
            place: each
            for place, each in self._untaken_repeats.items()
            if place < position
        }
        self._bans = {
            place: tokens for place, tokens in self._bans.items() if place <= position
        }
        self._behind.settle(self._tokens[self._behind.length : settled])
        self._ahead = self._behind.copy()
        for token in self._tokens[settled:]:
            self._ahead.read(token)

    def _give_up(self, reason: str) -> None:
        self.notice = cut_short(self._last_cause, reason)
        self._finish()

    def _finish(self) -> None:
        """A phrase that only the ending brings out is cut off. Going on from there would run into the same end."""
        self.is_finished = True
        while (objection := self._ahead.finish()) and objection.position < len(
            self._tokens
        ):
            self.notice = self.notice or cut_short(
                objection.cause, "its unfinished end holds a banned phrase"
            )
            self._go_back(objection.position)
