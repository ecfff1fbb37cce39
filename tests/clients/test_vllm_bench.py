"""`vllm bench serve` measures drystream as it does vLLM."""

import json
import sys

import pytest

from tests.clients.conftest import API_KEY

# The `vllm` command of the CPU build fails, so this does what it would.
BENCH_SERVE = """
from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
serve.add_cli_args(parser)
serve.main(parser.parse_args())
"""
PROMPTS, INPUT_TOKENS, OUTPUT_TOKENS = 8, 64, 16


@pytest.mark.parametrize(
    ("backend", "route"),
    [("openai", "/v1/completions"), ("openai-chat", "/v1/chat/completions")],
)
def test_every_request_succeeds_with_all_its_tokens(steered, desk, backend, route):
    desk.run(
        *(sys.executable, "-c", BENCH_SERVE, "--base-url", steered.url),
        *("--backend", backend, "--endpoint", route),
        *("--model", steered.model.folder, "--served-model-name", "steered"),
        *("--dataset-name", "random", "--num-prompts", PROMPTS, "--ignore-eos"),
        *("--random-input-len", INPUT_TOKENS, "--random-output-len", OUTPUT_TOKENS),
        *("--save-result", "--save-detailed", "--result-filename", "result.json"),
        OPENAI_API_KEY=API_KEY,
    )
    result = json.loads((desk.project / "result.json").read_text())
    assert result["errors"] == [""] * PROMPTS
    assert result["output_lens"] == [OUTPUT_TOKENS] * PROMPTS
    assert all(result["ttfts"])
    assert result["total_input_tokens"] >= PROMPTS * INPUT_TOKENS
