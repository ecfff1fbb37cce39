"""Our loop detector and vLLM's, on recorded texts. No model runs."""

import json
import lzma
import tempfile
from collections import Counter

from benchmarks.common import row, table
from drystream.config import Config
from drystream.core.messages import Chat, CycleLimit, Request
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.generation.loops.token_cycles import CycleReader
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from harness.inputs.chats import user
from harness.inputs.repetitive_texts import KINDS
from harness.inputs.replay import Replay
from harness.tiny_models import models

SPAN_WORDS = 20
SPAN_COPIES = 15
# vLLM has no defaults. These are the shortest and longest pattern, and its copies.
VLLM_SETTINGS = [(1, 100, 5), (10, 1000, 5), (10, 1000, 3)]


class Detectors:
    """Each tells how many of a text's tokens it lets through, or None for all."""

    def __init__(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model = models.qwen3(folder, context=2**18)
            config = Config(model=folder)
            self._resolver = Resolver(ModelFacts(config), config)
        self._token_bytes = TokenBytes(self._resolver.facts.token_table())
        self.names = ["on_loop"]
        self.names += [
            "vLLM, {} to {} tokens, {} times".format(*x) for x in VLLM_SETTINGS
        ]

    def cuts(self, request, tokens):
        return [
            self._ours(request, tokens),
            *(_vllms(tokens, *settings) for settings in VLLM_SETTINGS),
        ]

    def _ours(self, request, tokens):
        chat = Chat([user(request)])
        prepared = self._resolver.prepare(Request(chat, {"on_loop": "stop"}))
        replay = Replay(prepared, self._token_bytes)
        replay.add(tokens, last=True)
        return replay.loops[0].position if replay.loops else None


def _vllms(tokens, shortest, longest, copies):
    from vllm.sampling_params import RepetitionDetectionParams
    from vllm.v1.core.sched.utils import check_sequence_repetition

    params = RepetitionDetectionParams(longest, shortest, copies)
    # It is too slow to ask at every token, so it is asked where our twin of it fires.
    twin = CycleReader(CycleLimit(copies, shortest, longest), min_tokens=0)
    for position, token in enumerate(tokens):
        if twin.read(token, position):
            assert check_sequence_repetition(tokens[: position + 1], params)
            return position + 1
    assert not check_sequence_repetition(tokens, params)
    return None


def is_stuck(trace):
    words = trace["text"].split()
    spans = Counter(zip(*(words[skip:] for skip in range(SPAN_WORDS)), strict=False))
    most_copies = max(spans.values(), default=0)
    return trace["finish_reason"] == "length" and most_copies >= SPAN_COPIES


def measure_traces(file):
    detectors = Detectors()
    groups = {"stuck": [], "finished": [], "other": []}
    for line in lzma.decompress(file.read_bytes()).splitlines():
        trace = json.loads(line)
        tokens = detectors.model.tokens([trace["text"]])
        group = "other" if trace["finish_reason"] == "length" else "finished"
        group = "stuck" if is_stuck(trace) else group
        groups[group].append((tokens, detectors.cuts("Solve this.", tokens)))

    def length(tokens):
        return len(detectors.model.tokenizer.decode(tokens))

    stuck, finished, other = groups.values()
    table(
        "Detector",
        f"of {len(stuck)} stuck, ended before 9/10",
        "of their tokens, saved",
        f"of {len(finished)} finished, cut",
        f"of {len(other)} others that ran out, ended",
    )
    for index, name in enumerate(detectors.names):
        caught = [(tokens, cuts[index]) for tokens, cuts in stuck if cuts[index]]
        in_time = sum(length(x[:cut]) < 0.9 * length(x) for x, cut in caught)
        saved = sum(len(tokens) - cut for tokens, cut in caught)
        total = sum(len(tokens) for tokens, _ in stuck)
        cut, ended = (sum(bool(x[index]) for _, x in xs) for xs in (finished, other))
        row(name, in_time, f"{saved:,} ({saved / total:.0%})", cut, ended)


def measure_alarms():
    detectors = Detectors()
    table("False alarms", "texts", *detectors.names)
    for kind, texts in KINDS.items():
        cuts = [
            detectors.cuts(request, detectors.model.tokens([reply]))
            for request, reply in texts()
        ]
        row(kind, len(cuts), *(sum(map(bool, x)) for x in zip(*cuts, strict=True)))
