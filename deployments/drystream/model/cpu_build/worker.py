"""Patches the V1 runner, in each worker of our server."""

from drystream.model.vllm_patches.worker import WorkerExtension


class CpuWorkerExtension(WorkerExtension):
    def drystream_patch_runner(self) -> None:
        # Imported late: only a worker is to load the runner.
        from drystream.model.cpu_build.adapters import (
            map_text_only_adapters,
            replace_lora_operations,
        )
        from drystream.model.cpu_build.scoring import score_in_slices
        from drystream.model.cpu_build.seeds import patch_seeds

        map_text_only_adapters()
        replace_lora_operations()
        score_in_slices()
        patch_seeds()
