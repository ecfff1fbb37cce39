"""What `model/cpu_build` uses of vLLM 0.32's internals. It goes with that folder."""

import pytest
from vllm import envs

from drystream.config.settings import has_cpu_build
from harness.internals import (
    PACKAGE,
    check_in_library,
    check_still_used,
    unlisted_private_names,
    unlisted_vllm_imports,
    uses,
)

pytestmark = pytest.mark.skipif(not has_cpu_build(), reason="it needs the CPU build")

V1_RUNNER = "vllm.v1.worker.gpu_model_runner:GPUModelRunner"
CPU_RUNNER = "vllm.v1.worker.cpu_model_runner:CPUModelRunner"
V1_REQUEST = "vllm.v1.worker.gpu_input_batch:CachedRequestState"
ADAPTERS = "vllm.lora.model_manager:LoRAModelManager"
LORA_OPERATIONS = (
    "bgmv_shrink(inputs, lora_b_weights, output_tensor, lora_indices_tensor, "
    "scaling=...)",
    "bgmv_expand(inputs, lora_b_weights, output_tensor, lora_indices_tensor, "
    "add_inputs=...)",
    "bgmv_expand_slice(inputs, lora_b_weights, output_tensor, lora_indices_tensor, "
    "slice_offset, slice_size, add_inputs=...)",
)

INTERNALS = [
    *uses(
        "model/cpu_build/sampler/processor.py",
        "follows requests from row to row, as vLLM's own processors do",
        "vllm.v1.sample.logits_processor.builtin:"
        "process_dict_updates(req_entries, batch_update, new_state)",
    ),
    *uses(
        "model/cpu_build/scoring.py",
        "patches V1 to score a prompt in slices that fit in memory",
        f"{V1_RUNNER}._get_prompt_logprobs_dict"
        "(self, hidden_states, num_scheduled_tokens)",
        f"{V1_RUNNER}.model",
        f"{V1_RUNNER}.num_prompt_logprobs",
        f"{V1_RUNNER}.requests",
        f"{V1_REQUEST}.num_computed_tokens",
        f"{V1_REQUEST}.prompt_token_ids",
        on="GPUModelRunner runner request",
    ),
    *uses(
        "model/cpu_build/adapters.py",
        "replaces these, which give an adapter to rows that have none",
        *(f"vllm.lora.ops.torch_ops.lora_ops:{each}" for each in LORA_OPERATIONS),
        *(f"vllm.lora.punica_wrapper.punica_cpu:{each}" for each in LORA_OPERATIONS),
    ),
    *uses(
        "model/cpu_build/adapters.py",
        "patches the merging of matrices, to put the language model's prefix on them",
        f"{ADAPTERS}._create_merged_loras_inplace(self, lora_model)",
        f"{ADAPTERS}.mm_mapping",
        f"{ADAPTERS}.supports_mm",
        "vllm.lora.lora_model:LoRAModel.loras",
        on="LoRAModelManager manager adapter",
    ),
    *uses(
        "model/cpu_build/seeds.py",
        "patches `__post_init__`, to skip the draws of kept tokens",
        f"{V1_REQUEST}.__post_init__(self)",
        f"{V1_REQUEST}.generator",
        f"{V1_REQUEST}.sampling_params",
        on="CachedRequestState request",
    ),
    *uses(
        "model/cpu_build/seeds.py",
        "patches `sample_tokens`, which would wind back a generator that cannot be",
        f"{CPU_RUNNER}.sample_tokens(self, grammar_output)",
        f"{CPU_RUNNER}.discard_request_mask",
        f"{CPU_RUNNER}.input_batch",
        "vllm.v1.utils:CpuGpuBuffer.np",
        "vllm.v1.worker.gpu_input_batch:InputBatch.generators",
        on="CPUModelRunner runner discard_request_mask input_batch",
    ),
    *uses(
        "model/cpu_build/scoring.py",
        "patches `compute_logits`, to give each scored row its own adapter",
        "vllm.model_executor.models.interfaces_base:"
        "VllmModelForTextGeneration.compute_logits(self, hidden_states)",
    ),
]
FILES = sorted(PACKAGE.glob("model/cpu_build/**/*.py"))


@pytest.mark.parametrize("internal", INTERNALS, ids=lambda internal: internal.path)
def test_vllm_has_it_and_we_use_it(internal):
    check_in_library(internal)
    check_still_used(internal)


def test_vllm_reads_the_variable_that_chooses_the_runner():
    assert "VLLM_USE_V2_MODEL_RUNNER" in envs.environment_variables


def test_the_table_lists_every_underscore_name_and_internal_import():
    assert unlisted_private_names(FILES, INTERNALS) == []
    assert unlisted_vllm_imports(FILES, INTERNALS) == set()
