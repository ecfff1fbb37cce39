"""Logits processors that steer the real engine.

A request's seed names a file with the tokens to say.

They add to a logit and replace none, so a grammar or a ban still wins.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from tokenizers import Tokenizer
from vllm.v1.sample.logits_processor import LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates
from vllm.v1.worker.gpu.sample import logits_processor as v2

from drystream.model.kept import count_kept

SCRIPTS = Path(os.environ["PUPPET_SCRIPTS"])


def _script(params, prompt=None):
    file = SCRIPTS / f"{params.seed}.json"
    if not file.exists():
        return None
    script = json.loads(file.read_text()) | {"kept": count_kept(params)}
    if "by_cue" in script:
        script["tokens"] = _answer_to_last_cue(
            script, prompt[: len(prompt) - script["kept"]]
        )
    return script


def _answer_to_last_cue(script, prompt):
    text = Tokenizer.from_file(script["tokenizer"]).decode(
        prompt, skip_special_tokens=False
    )
    with (SCRIPTS / "prompts.jsonl").open("a") as prompts:
        print(json.dumps(text), file=prompts)
    cue = max(script["by_cue"], key=text.rfind)
    return script["by_cue"][cue] if cue in text else script["tokens"]


def _steer(logits, row, script, step):
    """A script goes on where it was after a move or a rewind.

    So a replaced token skips one of the script's own.
    """
    tokens, step = script["tokens"], script["kept"] + step
    if step == script["crash_at"]:
        with (SCRIPTS / "crashes").open("a") as crashes:
            crashes.write("x")
        raise RuntimeError("this request brings the engine down")
    if script["repeat"] or 0 <= step < len(tokens):
        logits[row, tokens[step % len(tokens)]] += 1e4


def _common_pause():
    with suppress(FileNotFoundError, ValueError):
        return float((SCRIPTS / "pause").read_text())
    return 0


class Puppet(LogitsProcessor):
    def __init__(self, vllm_config, device, is_pin_memory):
        self._rows = {}

    def is_argmax_invariant(self):
        return False

    def update_state(self, batch_update):
        process_dict_updates(
            self._rows,
            batch_update,
            lambda params, prompt, output: (
                (script, output) if (script := _script(params, prompt)) else None
            ),
        )

    def apply(self, logits):
        (SCRIPTS / "last-step").touch()
        for row, (script, output) in self._rows.items():
            _steer(logits, row, script, len(output))
        time.sleep(
            max(
                [
                    _common_pause(),
                    *(script["pause"] for script, _ in self._rows.values()),
                ]
            )
        )
        busy_until = time.monotonic() + max(
            (script["work"] for script, _ in self._rows.values()), default=0
        )
        while time.monotonic() < busy_until:
            pass
        return logits


class PuppetV2(v2.LogitsProcessor):
    def __init__(self, vllm_config, req_states):
        self._prompt_lengths = req_states.prompt_len.np
        self._slots = {}

    def add_request(self, req_idx, sampling_params):
        self._slots[req_idx] = _script(sampling_params)
        return self._slots[req_idx] is not None

    def apply(self, logits, ctx):
        for row, (slot, position) in enumerate(
            zip(ctx.expanded_idx_mapping.tolist(), ctx.pos.tolist(), strict=True)
        ):
            if script := self._slots.get(slot):
                _steer(
                    logits, row, script, position + 1 - int(self._prompt_lengths[slot])
                )
        return logits
