"""One choice in the gateway, with tokens that are fed by hand."""

from drystream.config import LiveConfig
from drystream.core.messages import Chunk
from drystream.gateway.generation.loops.record import LoopRecord
from drystream.gateway.generation.restriction_detector import RestrictionDetector
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.output.pipeline import Delta, Output

_LIMITS = LiveConfig()


class Replay:
    def __init__(self, prepared, token_bytes):
        (job,) = prepared.jobs
        rules = prepared.rules
        (budget,), (loops,) = prepared.thought_budgets, prepared.loop_rules
        detector = RestrictionDetector(job, rules, budget, loops, token_bytes)
        recoveries = _LIMITS.max_recoveries * (job.sampling.on_loop == "recover")
        self.record = LoopRecord(recoveries, is_split=bool(rules.parser_settings))
        self.buffer = RewindBuffer(
            job, detector, self.record, _LIMITS.max_rewinds, lambda cause: None
        )
        self._output = Output(0, rules, token_bytes, len(job.prompt))
        self.reply = Delta(0, [], [])
        """All that the client has been sent."""

    def add(self, tokens, last=False):
        """False if the engine's request is over. `buffer.next_job()` may then go on."""
        wants_more = self.buffer.add(Chunk(tokens, last))
        delta = self._output.feed(self.buffer.take())
        self.record.note(delta)
        self.reply.extend(delta)
        return wants_more and not delta.finish

    @property
    def loops(self):
        return self.record.caught
