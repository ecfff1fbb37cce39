"""Command lines from vLLM's recipes, and those of our own page on porting.

The recipes are by the contributors to https://github.com/vllm-project/recipes. Each is
named here by its file and commit, and only its model is left out.
"""

import json
import re
import shutil

import pytest
import yaml

from harness.data import ROOT

QWEN = "Qwen/Qwen3.5.md at 16aae6f"
GPT_OSS = "OpenAI/GPT-OSS.md at 017cd78"
RECIPES = [
    (
        QWEN,
        "qwen3.5",
        "--tensor-parallel-size 8 --max-model-len 262144 --reasoning-parser qwen3 "
        """--speculative-config '{"method": "mtp", "num_speculative_tokens": 2}'""",
        {"ctx_size": 262144, "tensor_parallel_size": 8},
    ),
    (
        QWEN,
        "qwen3.5",
        "-tp 2 --enable-expert-parallel --language-model-only "
        "--reasoning-parser qwen3 --enable-prefix-caching",
        {"tensor_parallel_size": 2},
    ),
    (
        GPT_OSS,
        "gpt-oss",
        "--tensor_parallel_size 8 --max-model-len 131072 --max-num-batched-tokens 10240"
        " --max-num-seqs 128 --gpu-memory-utilization 0.85 --no-enable-prefix-caching",
        {
            "engine_args": {
                "max_num_batched_tokens": 10240,
                "max_num_seqs": 128,
                "gpu_memory_utilization": 0.85,
                "enable_prefix_caching": False,
            }
        },
    ),
    (
        "Google/Gemma4.md at 0190d50",
        "gemma4",
        "--max-model-len 16384 --enable-auto-tool-choice --reasoning-parser gemma4 "
        "--tool-call-parser gemma4",
        {"ctx_size": 16384},
    ),
    (
        "GLM/GLM5.md at 134386f",
        "glm4.6",
        "--tensor-parallel-size 8 --speculative-config.method mtp "
        "--speculative-config.num_speculative_tokens 3 --tool-call-parser glm47 "
        "--reasoning-parser glm45 --enable-auto-tool-choice "
        "--served-model-name glm-5-fp8",
        {
            "alias": "glm-5-fp8",
            "speculative_config": {"method": "mtp", "num_speculative_tokens": 3},
        },
    ),
    (
        "moonshotai/Kimi-K2.5.md at 044b7bb",
        "kimi-k2-thinking",
        "-tp 8 --mm-encoder-tp-mode data "
        "--compilation_config.pass_config.fuse_allreduce_rms true "
        "--tool-call-parser kimi_k2 --reasoning-parser kimi_k2 "
        "--enable-auto-tool-choice --trust-remote-code",
        {
            "engine_args": {
                "mm_encoder_tp_mode": "data",
                "compilation_config": {"pass_config": {"fuse_allreduce_rms": True}},
                "trust_remote_code": True,
            }
        },
    ),
    (
        "MiniMax/MiniMax-M2.md at 0a0beb7",
        "minimax-m2",
        "--tensor-parallel-size 4 --tool-call-parser minimax_m2 "
        "--reasoning-parser minimax_m2 --enable-auto-tool-choice",
        {"tensor_parallel_size": 4},
    ),
    (
        "Mistral/Ministral-3-Reasoning.md at 12e5b64",
        "ministral3",
        "--tokenizer_mode mistral --config_format mistral --load_format mistral "
        "--enable-auto-tool-choice --tool-call-parser mistral "
        "--reasoning-parser mistral",
        {
            "engine_args": dict.fromkeys(
                ["tokenizer_mode", "config_format", "load_format"], "mistral"
            )
        },
    ),
]
PAGE = (ROOT / "docs/porting.md").read_text()
EXAMPLES = re.findall(
    r"^drystream (?:serve|check) \S+ (.*)", PAGE.replace("\\\n", ""), re.M
)


@pytest.fixture
def stand_in(tiny, release, tmp_path):
    """A tiny model of that release, with the context of a large one."""

    def copy(name):
        model = tiny[name] if name in tiny else release(name)
        file = shutil.copytree(model.folder, tmp_path / name) / "config.json"
        longer = json.loads(file.read_text()) | {"max_position_embeddings": 2**18}
        file.write_text(json.dumps(longer))
        return file.parent

    return copy


@pytest.mark.full
@pytest.mark.parametrize(("source", "name", "flags", "expected"), RECIPES)
def test_a_recipe_passes(check, stand_in, source, name, flags, expected):
    result = check(flags, stand_in(name))
    assert {key: result.settings[key] for key in expected} == expected, source
    assert "-parser" not in result.messages


@pytest.mark.parametrize(
    ("source", "flags", "reason"),
    [
        (GPT_OSS, "--tool-server demo", "drystream runs no tools"),
        (
            QWEN,
            "-dp 8 --enable-expert-parallel --language-model-only "
            "--reasoning-parser qwen3 --enable-prefix-caching",
            "raise scaling.model.max_replicas",
        ),
    ],
)
def test_a_recipe_is_refused_with_the_reason(check, source, flags, reason):
    result = check(f"{flags} --device gpu")
    assert not result.passed, source
    assert reason in result.messages


@pytest.mark.parametrize("flags", EXAMPLES)
def test_the_pages_command_lines_pass_without_a_warning(check, stand_in, flags):
    result = check(flags, stand_in("qwen3"), form=None)
    assert result.passed, result.messages
    assert result.messages == ""


def test_the_pages_values_are_what_check_prints(check, stand_in):
    commands = [flags for flags in EXAMPLES if "--print values" in flags]
    shown = re.findall(r"```yaml\n(gpus: .*?)```", PAGE, re.S)
    assert len(commands) == 2
    model = stand_in("qwen3")
    for flags, values in zip(commands, map(yaml.safe_load, shown), strict=True):
        values["config"]["model"] = str(model)
        assert check(flags, model, form=None).settings == values
