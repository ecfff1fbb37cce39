"""What vLLM makes of our settings, short of starting an engine."""

import json
import os
import shutil
from importlib.metadata import entry_points
from importlib.util import find_spec
from unittest import mock

import pytest
import yaml
from vllm.config import ModelConfig
from vllm.engine import arg_utils

from drystream import ConfigError
from drystream.config import EngineConfig
from drystream.model import toolkit
from drystream.model.failures import explain
from drystream.model.startup import vllm_config_for
from drystream.resolver import report
from drystream.resolver.model_facts import ModelFacts
from tests.support.data import ROOT
from tests.unit.conftest import resolver_for


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def folder(tiny):
    return str(tiny["pieces"].folder)


@pytest.mark.parametrize(
    ("card", "gib", "sizes"), [("H100", 80, (1024, 8192)), ("L4", 24, (256, 2048))]
)
def test_the_scheduler_gets_the_sizes_of_vllm_serve(folder, card, gib, sizes):
    platform = mock.Mock(wraps=arg_utils.current_platform, device_type="cpu")
    platform.is_cpu = lambda: False
    platform.get_device_name = lambda: card
    platform.get_device_total_memory = lambda: gib * 2**30
    with mock.patch.object(arg_utils, "current_platform", platform):
        scheduler = vllm_config_for(EngineConfig(model=folder)).scheduler_config
    assert (scheduler.max_num_seqs, scheduler.max_num_batched_tokens) == sizes


@pytest.mark.parametrize("engine_args", [{}, {"max_num_seqs": 7}])
def test_total_slots_is_what_the_scheduler_takes(folder, engine_args):
    resolver = resolver_for(folder, engine_args=engine_args)
    scheduler = vllm_config_for(resolver.facts.config).scheduler_config
    assert report.props(resolver)["total_slots"] == scheduler.max_num_seqs


def test_the_speculation_example_keeps_async_scheduling(folder, monkeypatch):
    example = yaml.safe_load((ROOT / "configs/gemma4-multi-gpu.yaml").read_text())[
        "speculative_config"
    ]
    assert yaml.safe_dump(
        example, default_flow_style=True, sort_keys=False
    ).strip() in ((ROOT / "docs/configuration.md").read_text())
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")
    monkeypatch.setattr("vllm.config.vllm.HAS_TRITON", True)
    # The CPU platform would turn it off for every method.
    monkeypatch.setattr(
        type(arg_utils.current_platform), "check_and_update_config", mock.Mock()
    )

    def is_async(speculation):
        config = vllm_config_for(
            EngineConfig(model=folder, speculative_config=speculation)
        )
        return config.scheduler_config.async_scheduling

    assert is_async(example)
    assert not is_async(example | {"method": "ngram"})


def test_speculation_on_the_v1_runner_is_refused(folder):
    config = EngineConfig(
        model=folder,
        speculative_config={"method": "ngram", "num_speculative_tokens": 2},
    )
    with pytest.raises(ConfigError, match="cannot combine speculation"):
        vllm_config_for(config)


@pytest.mark.parametrize(
    "overrides",
    [
        {"text_config": {"max_position_embeddings": 512}},
        {"text_config": {"vocab_size": 1024}},
        {"text_config": {"rope_parameters": {"rope_theta": 5e5}}},
    ],
)
def test_nested_hf_overrides_merge_as_in_vllm(folder, tmp_path, overrides):
    file = shutil.copytree(folder, tmp_path / "model") / "config.json"
    text_config = json.loads(file.read_text())
    # This kind of model has a text_config.
    outer = {"architectures": ["LlamaForCausalLM"], "model_type": "llava"}
    file.write_text(
        json.dumps(
            outer
            | {"vocab_size": text_config["vocab_size"], "text_config": text_config}
        )
    )
    theirs = ModelConfig(str(file.parent), hf_overrides=overrides)
    ours = ModelFacts(
        EngineConfig(model=str(file.parent), engine_args={"hf_overrides": overrides})
    )
    assert (ours.context, ours.vocabulary_size) == (
        theirs.max_model_len,
        theirs.get_vocab_size(),
    )


def test_hf_overrides_of_the_wrong_shape_are_named(folder):
    with pytest.raises(
        ConfigError, match=r"hf_overrides\.text_config must be a mapping, not 5"
    ):
        ModelFacts(
            EngineConfig(model=folder, engine_args={"hf_overrides": {"text_config": 5}})
        )


def test_the_engines_own_error_is_told_from_the_replicas(tmp_path):
    log, exit_seen = tmp_path / "worker.out", RuntimeError("See root cause above.")
    log.write_text("RuntimeError: Traceback (most recent call last):\n")
    assert (
        explain(exit_seen, EngineConfig(), [log])
        == "vLLM did not start: See root cause above."
    )
    assert (
        explain(MemoryError(), EngineConfig(), [log])
        == "vLLM did not start: MemoryError"
    )
    log.write_text(
        "(EngineCore pid=7) WARNING [import_utils.py:1] "
        "ImportError: an optional module\n"
        "(EngineCore pid=7) ERROR [core.py:1] ValueError: too small\n"
    )
    assert (
        explain(exit_seen, EngineConfig(), [log])
        == "vLLM did not start: ValueError: too small"
    )


@pytest.fixture
def cuda_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def flashinfer_in_a_worker(cuda_home):
    """Whether a FlashInfer that is installed can be found once our plugin has run."""
    (cuda_home / "flashinfer").mkdir()
    (plugin,) = entry_points(group="vllm.general_plugins", name="drystream")
    with mock.patch.dict("sys.modules"):
        plugin.load()()
        return find_spec("flashinfer") is not None


def test_with_no_toolkit_vllm_avoids_what_needs_nvcc_and_the_cost_is_told(
    folder, cuda_home
):
    config = vllm_config_for(
        EngineConfig(model=folder, device="gpu", engine_args={"enforce_eager": True})
    )
    assert (
        os.environ["VLLM_USE_FLASHINFER_SAMPLER"]
        == os.environ["VLLM_USE_DEEP_GEMM"]
        == "0"
    )
    assert config.additional_config["gdn_prefill_backend"] == "triton"
    assert not flashinfer_in_a_worker(cuda_home)
    assert "FlashInfer is off" in toolkit.toolkit_warning()


def test_with_a_toolkit_nothing_is_turned_off_and_ninja_is_found(
    cuda_home, monkeypatch
):
    (cuda_home / "bin").mkdir()
    (cuda_home / "bin/nvcc").touch()
    monkeypatch.setenv("PATH", str(cuda_home))
    toolkit.avoid_missing_tools()
    assert not shutil.which("ninja")
    assert not os.environ.keys() & {"VLLM_USE_FLASHINFER_SAMPLER", "VLLM_USE_DEEP_GEMM"}
    assert flashinfer_in_a_worker(cuda_home)
    assert toolkit.toolkit_warning() is None
    assert shutil.which("ninja")


def test_prebuilt_flashinfer_needs_no_toolkit(cuda_home):
    (cuda_home / "flashinfer_cubin").mkdir()
    (cuda_home / "flashinfer_jit_cache").mkdir()
    toolkit.avoid_missing_tools()
    assert flashinfer_in_a_worker(cuda_home)
    assert os.environ["VLLM_USE_DEEP_GEMM"] == "0"
    assert "FlashInfer" not in toolkit.toolkit_warning()


def test_a_users_own_variables_win(cuda_home):
    os.environ.update(VLLM_USE_FLASHINFER_SAMPLER="1", VLLM_USE_DEEP_GEMM="1")
    toolkit.avoid_missing_tools()
    assert (
        os.environ["VLLM_USE_FLASHINFER_SAMPLER"]
        == os.environ["VLLM_USE_DEEP_GEMM"]
        == "1"
    )
    assert flashinfer_in_a_worker(cuda_home)
