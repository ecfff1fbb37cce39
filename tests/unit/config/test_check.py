"""What `drystream check` refuses before vLLM would, and what it warns of."""

import shutil

import pytest

from drystream import ConfigError
from drystream.cli.checked import check_models
from drystream.config import Config, validate
from drystream.config.settings import has_cpu_build


@pytest.fixture
def check(tiny, capsys):
    """Gives the warnings."""

    def run(purpose="check", **settings):
        settings = {"model": str(tiny["pieces"].folder)} | settings
        check_models(validate(Config, settings, ""), purpose)
        return " ".join(capsys.readouterr().err.split())

    return run


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"engine_args": {"max-num-seq": 4}},
            "engine_args: vLLM has no argument max_num_seq; did you mean max_num_seqs",
        ),
        (
            {"speculative_config": {"methd": "ngram"}},
            "speculative_config: vLLM has no argument methd; did you mean method",
        ),
        ({"ctx_size": 1025}, "ctx_size is 1025, but the model's context is 1024"),
    ],
)
def test_what_cannot_start_is_refused(check, settings, message):
    for purpose in ("check", "serve"):
        with pytest.raises(ConfigError, match=message):
            check(purpose, **settings)
    assert check("deploy", **settings) == "", "the cluster's vLLM may differ"


def test_a_default_that_speculation_rules_out_is_refused(check):
    with pytest.raises(ConfigError, match="mirostat cannot be combined with specul"):
        check("deploy", mirostat=2, speculative_config={"method": "ngram"})


def test_a_longer_context_passes_where_vllm_takes_it(check, monkeypatch):
    longer = {"hf_overrides": {"max_position_embeddings": 2048}}
    assert check(ctx_size=2048, engine_args=longer) == ""
    monkeypatch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
    assert check(ctx_size=2048) == ""


@pytest.mark.skipif(not has_cpu_build(), reason="it needs the CPU build")
def test_the_cpu_build_only_warns_of_an_argument_for_a_gpu(check):
    arguments = {"enable_lora_embedding_modules": True}
    assert "vLLM has no argument" in check(device="gpu", engine_args=arguments)


def test_it_warns_of_a_stage_that_is_lacking(check):
    assert "samplers has tfs_z, eta_cutoff," in check(samplers="tfs_z;eta-cutoff;temp")
    assert check(samplers="top_k;temp") == ""


def test_it_warns_of_an_override_that_misses_a_nested_key(check, tiny, tmp_path):
    file = shutil.copytree(tiny["pieces"].folder, tmp_path / "model") / "config.json"
    file.write_text(f'{{"text_config": {file.read_text()}}}')
    overrides = {"hf_overrides": {"max_position_embeddings": 512}}
    warning = check(model=str(file.parent), engine_args=overrides)
    assert "hf_overrides.text_config.max_position_embeddings" in warning


def test_it_warns_of_a_model_with_no_chat_template(check, tiny, tmp_path):
    shutil.copy(tiny["pieces"].folder / "tokenizer.json", tmp_path)
    assert "no chat template" in check(model=str(tmp_path))
