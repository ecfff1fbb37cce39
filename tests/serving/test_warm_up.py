"""After the warm-up, no request needs a kernel that has not been compiled."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import gpu_build, models
from tests.support.data import ROOT
from tests.support.server import ENVIRONMENT, SIDE_BY_SIDE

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
    result = subprocess.run(
        [gpu_build.PYTHON, "-m", "tests.support.kernel_variants", json.dumps(config)],
        env=ENVIRONMENT | gpu_build.VARIABLES | SIDE_BY_SIDE | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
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
