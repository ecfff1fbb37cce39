"""What we add to vLLM's workers, through `worker_extension_cls`."""

from typing import Any

from vllm.utils import jit_monitor

from drystream.model.vllm_patches.adapters import modules_in_use
from drystream.model.vllm_patches.scoring import score_by_row


class WorkerExtension:
    """vLLM mixes this into the class of its workers, so each name has our prefix."""

    model_runner: Any

    def drystream_patch_runner(self) -> None:
        # Imported late: the CPU build is not to load our Triton kernels.
        from drystream.model.vllm_patches.drawn_tokens import report_drawn_tokens

        report_drawn_tokens(self.model_runner)
        score_by_row(self.model_runner)

    def drystream_modules_in_use(self, adapter_id: int) -> dict[str, bool]:
        return modules_in_use(self.model_runner.get_model().lora_manager, adapter_id)

    def drystream_begin_warm_up(self) -> None:
        # By now vLLM's monitor reports each compilation as a fault, once a kernel.
        self._drystream_report = jit_monitor._handle_jit_event
        jit_monitor._handle_jit_event = lambda **event: None

    def drystream_end_warm_up(self) -> None:
        jit_monitor._handle_jit_event = self._drystream_report
