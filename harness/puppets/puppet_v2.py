"""A logits processor that steers the real engine, on vLLM's GPU build."""

from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from harness.puppets.puppet_scripts import SCRIPTS, script_of, steer


class PuppetV2(LogitsProcessor):
    def __init__(self, vllm_config, req_states):
        self._prompt_lengths = req_states.prompt_len.np
        self._slots = {}
        (SCRIPTS / "slots").write_text(str(req_states.max_num_reqs))

    def add_request(self, req_idx, sampling_params):
        self._slots[req_idx] = script_of(sampling_params)
        return self._slots[req_idx] is not None

    def apply(self, logits, ctx):
        for row, (slot, position) in enumerate(
            zip(ctx.expanded_idx_mapping.tolist(), ctx.pos.tolist(), strict=True)
        ):
            if script := self._slots.get(slot):
                steer(
                    logits, row, script, position + 1 - int(self._prompt_lengths[slot])
                )
        return logits
