"""A logits processor for the pods.

It makes a tiny model's streams last for seconds, and leaves the cores free.
"""

import time

from vllm.v1.sample.logits_processor import LogitsProcessor


class SlowSteps(LogitsProcessor):
    def __init__(self, vllm_config, device, is_pin_memory):
        pass

    def is_argmax_invariant(self):
        return False

    def update_state(self, batch_update):
        pass

    def apply(self, logits):
        time.sleep(0.2)
        return logits
