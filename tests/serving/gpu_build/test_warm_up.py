"""After the warm-up, no request needs a kernel that has not been compiled."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import gpu_build
from harness.servers.server import SIDE_BY_SIDE, run_module
from harness.tiny_models import models

NGRAM = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_max": 3}


def kernel_variants(folder, speculation):
    engine_args = {
        "enforce_eager": False,  # as on a GPU, where the warm-up is thorough
        "compilation_config": {"mode": 0},
        "max_num_seqs": 4,
        "max_num_batched_tokens": 64,
        "max_num_queued_reqs": 15,  # too few for the warm-up's largest batch
    }
    model = models.pieces(folder / "model", context=64)
    config = {
        "model": str(model.folder),
        "dtype": "bfloat16",
        "speculative_config": speculation,
        "engine_args": engine_args,
    }
    variables = {
        "VARIANTS_LOG": str(folder / "variants.txt"),
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "TORCH_COMPILE_DISABLE": "1",
    }
    result = run_module(
        gpu_build.PYTHON,
        "harness.kernels.kernel_variants",
        json.dumps(config),
        variables=gpu_build.VARIABLES | SIDE_BY_SIDE | variables,
    )
    assert "Warm-up left out" not in result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.full
def test_requests_launch_only_kernel_variants_that_the_warm_up_did(machine, tmp_path):
    """The runs with and without speculation go side by side.

    Triton's interpreter uses only one core.
    """
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(
                kernel_variants,
                [tmp_path / "plain", tmp_path / "speculating"],
                [{}, NGRAM],
            )
        )
    for variants in runs:
        assert any("_apply_grammar_bitmask_kernel" in each for each in variants["warm"])
        assert variants["cold"] == []
