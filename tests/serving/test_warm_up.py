"""After the warm-up, no request needs a kernel that has not been compiled."""

import json
import subprocess
import sys

import pytest

from tests.support import models
from tests.support.data import ROOT
from tests.support.server import ENVIRONMENT, V2_ON_CPU

NGRAM = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_max": 3}


@pytest.mark.full
@pytest.mark.parametrize("speculation", [{}, NGRAM], ids=["plain", "speculating"])
def test_requests_launch_only_kernel_variants_that_the_warm_up_did(machine, tmp_path, speculation):
    engine_args = {
        "enforce_eager": False,  # as on a GPU, where the warm-up is thorough
        "compilation_config": {"mode": 0},
        "max_num_seqs": 4,
        "max_num_batched_tokens": 64,
        "max_num_queued_reqs": 15,  # too few for the warm-up's largest batch
    }
    model = models.pieces(tmp_path / "model", context=64)
    config = {
        "model": str(model.folder),
        "dtype": "bfloat16",
        "speculative_config": speculation,
        "engine_args": engine_args,
    }
    variables = {
        "VARIANTS_LOG": str(tmp_path / "variants.txt"),
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "TORCH_COMPILE_DISABLE": "1",
    }
    result = subprocess.run(
        [sys.executable, "-m", "tests.support.kernel_variants", json.dumps(config)],
        env=ENVIRONMENT | V2_ON_CPU | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "Warm-up left out" not in result.stderr
    variants = json.loads(result.stdout.splitlines()[-1])
    assert any("_apply_grammar_bitmask_kernel" in each for each in variants["warm"])
    assert variants["cold"] == []
