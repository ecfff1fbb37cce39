"""What either build of vLLM makes of our settings, short of starting an engine."""

import json
import os
import shutil
from dataclasses import fields
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import yaml
from huggingface_hub import constants, hf_hub_download
from vllm.config import ModelConfig, SpeculativeConfig
from vllm.engine import arg_utils

from drystream import ConfigError
from drystream.config import EngineConfig
from drystream.config.engine_names import vllms_names
from drystream.config.settings import has_cpu_build
from drystream.model.startup import cuda_toolkit
from drystream.model.startup.engine_args import start_vllm, vllm_config_for
from drystream.model.startup.failures import explain
from drystream.model.vllm_patches.worker import WorkerExtension
from drystream.resolver import report
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import pin
from drystream.resolver.loading.text_config import longest_context
from harness.data import ROOT
from harness.servers import gpu_build, object_storage
from harness.tiny_models import models, shapes
from tests.unit.conftest import resolver_for


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def folder(tiny):
    return str(tiny["pieces"].folder)


@pytest.mark.parametrize(
    ("card", "gib", "tokens"), [("H100", 80, 8192), ("L4", 24, 2048)]
)
def test_a_step_has_the_size_that_vllm_serve_gives_it(folder, card, gib, tokens):
    platform = mock.Mock(wraps=arg_utils.current_platform, device_type="cpu")
    platform.is_cpu = lambda: False
    platform.get_device_name = lambda: card
    platform.get_device_total_memory = lambda: gib * 2**30
    with mock.patch.object(arg_utils, "current_platform", platform):
        scheduler = vllm_config_for(EngineConfig(model=folder)).scheduler_config
    assert scheduler.max_num_batched_tokens == tokens


@pytest.mark.parametrize(
    ("admitted", "engine_args", "slots"),
    [
        (256, {}, 256),
        (8, {"max_num_seqs": None}, 8),
        (512, {}, 512),
        (10**6, {}, 1024),
        (256, {"max_num_seqs": 7}, 7),
        (8, {"max_num_seqs": 64}, 64),
        (256, {"max_num_batched_tokens": 100}, 100),
    ],
)
def test_total_slots_is_what_the_scheduler_takes(folder, admitted, engine_args, slots):
    resolver = resolver_for(folder, engine_args=engine_args)
    config = resolver.facts.config.sized_for(admitted)
    assert vllm_config_for(config).scheduler_config.max_num_seqs == slots
    assert report.props(resolver, None, admitted)["total_slots"] == slots


@gpu_build.only
def test_an_engine_with_adapters_is_sized_so_that_its_drafts_fit_a_step(folder):
    config = EngineConfig(
        model=folder,
        speculative_config={"method": "ngram", "num_speculative_tokens": 4},
        engine_args={"enable_lora": True},
    )
    assert vllm_config_for(config.sized_for(512)).scheduler_config.max_num_seqs == 409


@gpu_build.only
def test_the_speculation_example_keeps_async_scheduling(folder):
    example = yaml.safe_load((ROOT / "configs/gemma4-multi-gpu.yaml").read_text())[
        "speculative_config"
    ]
    assert yaml.safe_dump(
        example, default_flow_style=True, sort_keys=False
    ).strip() in ((ROOT / "docs/configuration.md").read_text())

    def is_async(speculation):
        config = vllm_config_for(
            EngineConfig(model=folder, speculative_config=speculation)
        )
        return config.scheduler_config.async_scheduling

    assert is_async(example)
    assert is_async(example | {"method": "ngram"})


@gpu_build.only
@pytest.mark.parametrize(
    ("draft", "revision"),
    [
        ({"model": models.SMOL}, models.SMOL_COMMIT),
        ({"model": models.SMOL, "revision": "main"}, "main"),
        ({"model": "FOLDER"}, None),
    ],
)
def test_a_draft_in_the_models_repository_has_its_revision(draft, revision):
    if draft["model"] == "FOLDER":
        draft = {
            "model": hf_hub_download(models.SMOL, "config.json").rpartition("/")[0]
        }
    config = EngineConfig(
        model=models.SMOL,
        revision=models.SMOL_COMMIT,
        speculative_config=draft
        | {"method": "draft_model", "num_speculative_tokens": 2},
    )
    speculation = vllm_config_for(config).speculative_config
    assert speculation.draft_model_config.revision == revision


@gpu_build.only
def test_mtp_layers_come_from_the_models_revision(tmp_path):
    folder = shapes.write("qwen3.5", tmp_path)
    config = EngineConfig(
        model=str(folder),
        revision="pinned",
        tokenizer=str(folder),
        speculative_config={"method": "mtp", "num_speculative_tokens": 1},
    )
    draft = vllm_config_for(config).speculative_config.draft_model_config
    assert (draft.model, draft.revision) == (str(folder), "pinned")


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with object_storage.s3() as started:
        os.environ.update(started.variables, VLLM_ASSETS_CACHE=str(tmp_path / "vllm"))
        yield started


def test_vllm_streams_weights_from_a_bucket_and_has_our_copy_of_the_rest(
    bucket, folder
):
    url = bucket.upload(Path(folder), "whole")
    bucket.put("whole/2_Dense/model.safetensors", b"A module's weights")
    tokenizer = bucket.upload(Path(folder), "tokenizer")
    config = vllm_config_for(pin(EngineConfig(model=f"{url}/", tokenizer=tokenizer)))
    model = config.model_config
    assert config.load_config.load_format == "runai_streamer"
    assert (model.model_weights, model.served_model_name) == (url, url)
    copy = Path(model.model)
    assert list(copy.rglob("*.safetensors")) == [copy / "2_Dense/model.safetensors"]
    assert model.tokenizer != model.model
    assert Path(model.tokenizer, "tokenizer.json").exists()


@gpu_build.only
def test_mtp_layers_come_from_the_models_bucket(bucket, tmp_path):
    url = bucket.upload(shapes.write("qwen3.5", tmp_path / "model"), "mtp")
    speculation = {"method": "mtp", "num_speculative_tokens": 1}
    config = pin(EngineConfig(model=url, speculative_config=speculation))
    draft = vllm_config_for(config).speculative_config.draft_model_config
    assert (draft.model_weights, draft.revision) == (url, None)


def test_a_replica_refuses_other_weights_than_the_first_one_had(bucket, folder):
    config = pin(EngineConfig(model=bucket.upload(Path(folder), "replaced")))
    ModelFacts(config)  # so the node has the small files
    bucket.put("replaced/model.safetensors", b"Other weights")
    with pytest.raises(ConfigError, match="its files have changed since"):
        start_vllm(config, meter=None)


class OwnExtension(WorkerExtension):
    pass


@gpu_build.only
def test_a_worker_extension_must_extend_ours(folder):
    def with_extension(name):
        arguments = {"worker_extension_cls": name}
        return vllm_config_for(EngineConfig(model=folder, engine_args=arguments))

    name = f"{__name__}.OwnExtension"
    assert with_extension(name).parallel_config.worker_extension_cls == name
    with pytest.raises(ConfigError, match=r'"pathlib\.Path" must extend drystream'):
        with_extension("pathlib.Path")


@pytest.mark.skipif(not has_cpu_build(), reason="the GPU build speculates")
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


@pytest.mark.parametrize("rope", ["default", "linear", "dynamic", "yarn"])
def test_the_longest_context_is_vllms(folder, rope):
    parameters = {"rope_type": rope, "rope_theta": 1e4, "factor": 4.0}
    overrides = {"rope_parameters": parameters}
    config = EngineConfig(model=folder, engine_args={"hf_overrides": overrides})
    longest = longest_context(ModelFacts(config).model_config)
    ModelConfig(folder, hf_overrides=overrides, max_model_len=longest)
    with pytest.raises(ValueError, match="greater than the derived"):
        ModelConfig(folder, hf_overrides=overrides, max_model_len=longest + 1)


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        ("engine_args", arg_utils.AsyncEngineArgs),
        ("speculative_config", SpeculativeConfig),
    ],
)
def test_the_names_in_vllms_source_are_those_that_it_takes(setting, kind):
    assert set(vllms_names(setting)) == {field.name for field in fields(kind)}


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


@pytest.mark.parametrize(
    ("engine_args", "remedy"),
    [
        ({}, "a lower scaling.model.max_ongoing_requests"),
        ({"gpu_memory_utilization": 0.5}, "engine_args.gpu_memory_utilization"),
    ],
)
def test_a_full_card_gets_a_remedy_that_can_help(engine_args, remedy):
    error = ValueError("No available memory for the cache blocks.")
    config = EngineConfig(device="gpu", engine_args=engine_args)
    assert explain(error, config, []).endswith(remedy)


@pytest.fixture
def cuda_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def flashinfer_in_a_worker(cuda_home):
    """Whether a FlashInfer that is installed can be found once our plugin has run."""
    (cuda_home / "flashinfer").mkdir()
    (plugin,) = entry_points(group="vllm.general_plugins", name="drystream")
    with mock.patch.dict("sys.modules") as modules:
        modules.pop("flashinfer", None)  # an earlier test may have hidden it
        plugin.load()()
        return find_spec("flashinfer") is not None


def test_with_no_toolkit_vllm_avoids_what_needs_nvcc_and_the_cost_is_told(
    folder, cuda_home
):
    config = vllm_config_for(
        EngineConfig(model=folder, device="gpu", engine_args={"enforce_eager": True})
    )
    assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    assert config.additional_config["gdn_prefill_backend"] == "triton"
    assert not flashinfer_in_a_worker(cuda_home)
    assert "FlashInfer is off" in cuda_toolkit.toolkit_warning()


def test_with_a_toolkit_nothing_is_turned_off_and_ninja_is_found(
    cuda_home, monkeypatch
):
    (cuda_home / "bin").mkdir()
    (cuda_home / "bin/nvcc").touch()
    monkeypatch.setenv("PATH", str(cuda_home))
    cuda_toolkit.avoid_missing_tools()
    assert not shutil.which("ninja")
    assert "VLLM_USE_FLASHINFER_SAMPLER" not in os.environ
    assert flashinfer_in_a_worker(cuda_home)
    assert cuda_toolkit.toolkit_warning() is None
    assert shutil.which("ninja")


def test_prebuilt_flashinfer_needs_no_toolkit(cuda_home):
    (cuda_home / "flashinfer_cubin").mkdir()
    (cuda_home / "flashinfer_jit_cache").mkdir()
    cuda_toolkit.avoid_missing_tools()
    assert flashinfer_in_a_worker(cuda_home)
    assert "FlashInfer" not in cuda_toolkit.toolkit_warning()


def test_a_users_own_variable_wins(cuda_home):
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "1"
    cuda_toolkit.avoid_missing_tools()
    assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == "1"
    assert flashinfer_in_a_worker(cuda_home)


def test_our_plugin_changes_nothing_in_plain_vllm(cuda_home, monkeypatch):
    monkeypatch.setenv("PATH", str(cuda_home))
    before = dict(os.environ)
    assert flashinfer_in_a_worker(cuda_home)
    assert os.environ == before


@gpu_build.only
def test_vllm_looks_for_nvcc_before_it_takes_deep_gemm(cuda_home):
    from vllm.utils import deep_gemm

    with (
        mock.patch.object(deep_gemm, "current_platform"),
        mock.patch.object(deep_gemm, "has_deep_gemm"),
    ):
        is_supported = deep_gemm.is_deep_gemm_supported.__wrapped__
        assert not is_supported()
        (cuda_home / "bin").mkdir()
        (cuda_home / "bin/nvcc").symlink_to(shutil.which("true"))
        assert is_supported()
