"""A logits processor that steers the real engine, on vLLM's CPU build."""

import time
from contextlib import suppress

from vllm.v1.sample.logits_processor import LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from harness.puppets.puppet_scripts import SCRIPTS, script_of, steer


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
                (script, output) if (script := script_of(params, prompt)) else None
            ),
        )

    def apply(self, logits):
        (SCRIPTS / "last-step").touch()
        for row, (script, output) in self._rows.items():
            steer(logits, row, script, len(output))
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
