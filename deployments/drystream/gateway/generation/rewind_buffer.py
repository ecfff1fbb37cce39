"""One choice's tokens so far. The newest are held until nothing can take them back."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace

from drystream.core.messages import Chunk, Job, PositionLogprobs, Repeat
from drystream.gateway.generation.loops.record import LoopRecord
from drystream.gateway.generation.restriction_detector import RestrictionDetector
from drystream.gateway.generation.violation import Cause, Loop, Violation
from drystream.gateway.output.warning import ReplyWarning, cut_short

# A rewind reads at most this many final tokens again, while the other streams wait.
# But keeping up means reading every token twice, and few replies have a loop.
_LONGEST_LAG = 256
_LONGEST_LAG_FOR_LOOPS = 8192


class RewindBuffer:
    """Keeps a choice's tokens, and goes back when the detector finds a violation.

    `add` the chunks of `next_job()`, and `take` the final tokens. Those never depend on
    how the tokens were batched.
    """

    def __init__(
        self,
        job: Job,
        detector: RestrictionDetector,
        loops: LoopRecord,
        max_rewinds: int,
        on_rewind: Callable[[Cause], None],
    ) -> None:
        self._job = job
        self._loops = loops
        self._max_rewinds = max_rewinds
        often = detector.goes_back_often
        self._longest_lag = _LONGEST_LAG if often else _LONGEST_LAG_FOR_LOOPS
        self._on_rewind = on_rewind
        self._ban_count = 0
        self._tokens = array("i")
        self._taken = 0
        self._untaken_logprobs: list[PositionLogprobs] = []
        self._untaken_repeats: dict[int, list[Repeat]] = {}
        self._bans: dict[int, tuple[int, ...]] = {}
        """Tokens banned at each position, for as long as the tokens before it stand."""
        self._ahead = detector
        self._behind = detector.copy() if detector.is_needed else detector
        """Reads only final tokens, so a rewind need not start from the first one."""
        self._last_violation = Violation("banned_strings", 0)
        self.is_finished = job.sampling.max_tokens == 0 and not job.scores_prompt
        self.prompt_logprobs: list[PositionLogprobs] = []
        self.warning: ReplyWarning | None = None
        """Why the reply ends early, if it does."""

    def next_job(self) -> Job:
        return replace(
            self._job,
            kept=self._tokens[:],
            banned_next=self._bans.get(len(self._tokens), ()),
            scores_prompt=self._job.scores_prompt and not self.prompt_logprobs,
        )

    def add(self, chunk: Chunk) -> bool:
        """False if the buffer has no use for more of this engine request."""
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
            candidates = chunk.logprobs[index] if chunk.logprobs else None
            self._append(token, candidates)
            if violation := self._ahead.read(token):
                self._resolve(violation)
                return False
            if self._ahead.has_ended:
                self._finish()
                return False
        if not chunk.last:
            return True
        if not chunk.tokens and len(self._tokens) in self._bans:
            self._give_up("no other token can come next")
        else:
            self._finish()
        return False

    def take(self) -> Chunk:
        """The tokens that have become final since the last call."""
        if self._ahead.is_needed and not self.is_finished:
            end = self._ahead.settled
            if end - self._behind.length > self._longest_lag:
                self._catch_up(min(end, self._behind.length + 2 * _LONGEST_LAG))
        else:
            end = len(self._tokens)
        tokens = self._tokens[self._taken : end].tolist()
        self._taken = end
        logprobs = self._untaken_logprobs[: len(tokens)]
        del self._untaken_logprobs[: len(tokens)]
        repeats = self._take_repeats(end)
        return Chunk(tokens, self.is_finished, logprobs=logprobs, repeats=repeats)

    def _take_repeats(self, end: int) -> dict[int, list[Repeat]] | None:
        untaken = self._untaken_repeats
        if not untaken:
            return None
        positions = [position for position in untaken if position < end]
        return {position: untaken.pop(position) for position in positions}

    def _catch_up(self, end: int) -> None:
        """Has `_behind` read up to `end`. All tokens before that are final."""
        self._behind.settle(self._tokens[self._behind.length : end])

    def _append(self, token: int, candidates: PositionLogprobs | None) -> None:
        self._tokens.append(token)
        if candidates:
            self._untaken_logprobs.append(candidates)

    def _resolve(self, violation: Violation) -> None:
        cause, position, replacement, loop = violation
        if loop and not self._loops.recovers_from(violation):
            self._end_at(loop)
            return
        unwanted = self._tokens[position]
        banned = self._bans.get(position, ())
        self._last_violation = violation
        self._go_back(position, loop)
        if not replacement:
            self._ban_count += 1
        if self._ban_count > self._max_rewinds:
            self._give_up(f"it has gone back {self._max_rewinds} times (max_rewinds)")
            return
        self._on_rewind(cause)
        if not replacement:
            self._bans[position] = (*banned, unwanted)
        elif replacement[0] in banned:
            reason = "the marker that closes the thought is part of a banned phrase"
            self._give_up(reason)
        else:
            self._force(replacement)

    def _force(self, tokens: Sequence[int]) -> None:
        """Appends tokens that the model did not choose. Their probability is 1."""
        top_count = self._job.logprobs
        for token in tokens:
            candidates = None
            if top_count is not None:
                top = ([token][:top_count], [0.0][:top_count])
                candidates = PositionLogprobs(0.0, *top)
            self._append(token, candidates)
            if violation := self._ahead.read(token, closes_thought=True):
                self._resolve(violation)
                return
            is_full = len(self._tokens) == self._job.sampling.max_tokens
            if self._ahead.has_ended or is_full:
                self._finish()
                return

    def _go_back(self, end: int, loop: Loop | None = None) -> None:
        """Keeps only the tokens before `end`, and has a new detector read them."""
        settled = min(self._ahead.settled, end)
        del self._tokens[end:]
        del self._untaken_logprobs[end - self._taken :]
        self._untaken_repeats = {
            position: repeats
            for position, repeats in self._untaken_repeats.items()
            if position < end
        }
        self._bans = {
            position: banned
            for position, banned in self._bans.items()
            if position <= end
        }
        self._catch_up(settled)
        if loop and self._behind.loops:
            self._behind.loops.note_loop(loop)
        self._ahead = self._behind.copy()
        for token in self._tokens[settled:]:
            self._ahead.read(token)

    def _give_up(self, reason: str) -> None:
        cause, _, _, loop = self._last_violation
        if loop:
            self._end_at(loop)
        else:
            self.warning = cut_short(cause, reason)
            self._finish()

    def _end_at(self, loop: Loop) -> None:
        self._loops.ends_at(loop)
        self._go_back(loop.cut)
        self._finish()

    def _finish(self) -> None:
        """Ends the reply, and cuts off a violation that only the ending brings out.

        Generating again from the cut would run into the same ending.
        """
        self.is_finished = True
        while violation := self._ahead.finish():
            if violation.position >= len(self._tokens):
                break
            if violation.loop:
                self._loops.ends_at(violation.loop)
            elif not self.warning:
                reason = "its unfinished end holds a banned phrase"
                self.warning = cut_short(violation.cause, reason)
            self._go_back(violation.position)
