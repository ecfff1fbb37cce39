"""`check` and `serve` with the flags of `vllm serve`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from drystream.cli.vllm_flags.installed import installed_flags
from drystream.config.engine_names import vllms_folder
from drystream.config.settings import has_cpu_build
from harness.tiny_models.adapters import adapter
from harness.tiny_models.models import SMOL_COMMIT

needs_the_cpu_build = pytest.mark.skipif(not has_cpu_build(), reason="it is older")


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--max-num-seqs 8", {"max_num_seqs": 8}),
        ("--max_num_seqs=8 --max-num-seqs 9", {"max_num_seqs": 9}),
        ("--gpu-memory-util 0.5", {"gpu_memory_utilization": 0.5}),
        ("--max-logprobs -1", {"max_logprobs": -1}),
        ("--max-num-batched-tokens 8K", {"max_num_batched_tokens": 8192}),
        ("--kv-cache-memory-bytes 1.5g", {"kv_cache_memory_bytes": 1_500_000_000}),
        ("--enforce-eager -q awq", {"enforce_eager": True, "quantization": "awq"}),
        ("--no-enable-prefix-caching", {"enable_prefix_caching": False}),
        ("--disable-prefix-caching", {"enable_prefix_caching": False}),
        ("--async-scheduling false", {"async_scheduling": False}),
        ("--code-revision 1234567", {"code_revision": "1234567"}),
        ("--block-size None", {"block_size": None}),
        ("-O3", {"optimization_level": 3}),
        ("-O 2", {"optimization_level": 2}),
        ("--cudagraph-capture-sizes 1 2 4", {"cudagraph_capture_sizes": [1, 2, 4]}),
        (
            "-cc.mode=3 --compilation_config.pass_config.fuse_norm_quant true "
            "-cc.custom_ops+=+a,-b -cc.custom_ops+ +c",
            {
                "compilation_config": {
                    "mode": 3,
                    "pass_config": {"fuse_norm_quant": True},
                    "custom_ops": ["+a", "-b", "+c"],
                }
            },
        ),
        (
            """--additional-config '{"size": 2k, "name": "2k"}'""",
            {"additional_config": {"size": 2000, "name": "2k"}},
        ),
        (
            "--limit-mm-per-prompt image=4,audio=1 --engine-arg seed=1",
            {"limit_mm_per_prompt": {"image": 4, "audio": 1}, "seed": 1},
        ),
    ],
)
def test_engine_arguments_pass_through(check, tiny, flags, arguments):
    assert check(flags, tiny["pieces"].folder).settings["engine_args"] == arguments


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("-tp 2 -pp=2", {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}),
        ("--tensor-parallel 2", {"tensor_parallel_size": 2}),
        ("--max_model_len 0.5k --dtype half", {"ctx_size": 500, "dtype": "float16"}),
        ("--served-model-name a b c", {"alias": "a", "extra_aliases": ["b", "c"]}),
        (
            "--default-chat-template-kwargs.enable_thinking false",
            {"chat_template_kwargs": {"enable_thinking": False}},
        ),
        ("--chat-template '{{ messages }}'", {"chat_template_text": "{{ messages }}"}),
        (
            """--allowed-origins '["https://a.example", "https://b.example/"]'""",
            {"allowed_origins": ["https://a.example", "https://b.example"]},
        ),
        ("--allowed-media-domains a.example", {"image_hosts": ["a.example"]}),
        (
            "--speculative-config.method ngram --spec-tokens 2",
            {"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}},
        ),
        (
            """--override-generation-config '{"top_k": 5, "max_new_tokens": 9}'""",
            {"top_k": 5, "max_tokens": 9},
        ),
        ("--tool-strict-level parameter", {"strict_tools": True}),
        ("--api-key k", {"api_key_sha256": hashlib.sha256(b"k").hexdigest()}),
        ("--stop -O3 --stop=--x_y", {"stop": ["-O3", "--x_y"]}),
        ("--structured-outputs-config.reasoning_parser qwen3", {}),
        ("--disable-uvicorn-access-log --disable-log-requests", {}),
        ("--enable-auto-tool-choice --tool-call-parser hermes", {}),
        ("--reasoning-parser deepseek_r1 --generation-config auto", {}),
    ],
)
def test_flags_that_we_have_under_another_name(check, tiny, flags, settings):
    result = check(flags)
    assert result.settings == {"model": str(tiny["qwen3"].folder)} | settings
    assert result.messages == "" or "--chat-template" in flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-keyfile k", "--ssl-keyfile: drystream serves plain HTTP"),
        ("--enable-log-requests", "prompts and replies are never logged"),
        ("--response-role bot", "--response-role: it sets up vLLM's own HTTP server"),
        ("--headless", "join the node to the Ray cluster"),
        ("--tool-call-parser pythonic", 'reads the format of "pythonic"'),
        ("--reasoning-parser-plugin p.py", "leave out the plugin"),
        ("--skip-tokenizer-init", "duplicates a drystream setting"),
        ("--engine-arg structured_outputs_config.reasoning_parser=a", "use family"),
        ("--max-num-seqs many", '--max-num-seqs: "many" is not an integer'),
        ("--max-num-seqs --enforce-eager", "--max-num-seqs needs a value"),
        ("--max-num-seqs.a 1", "--max-num-seqs has no keys"),
        ("-cc '{mode: 3}'", "is not a JSON object"),
        ("--max-num-sqs 1", "did you mean --max-num-seqs?"),
        ("--dry-multipler 1 --device gpu", "did you mean --dry-multiplier?"),
        ("--swap-space 16", "--swap-space: neither drystream nor the installed vLLM"),
        ("-ngl 99 --device gpu", "-ngl: neither drystream nor the installed vLLM"),
        ("--served-model-name a --alias b", "--alias sets the same"),
        ("--served-model-name a b --adapters b=x", "extra_aliases.b has the same name"),
        ("--lora-modules sql", '"sql" is neither NAME=PATH nor JSON'),
        ("--override-generation-config.num_beams 2", '"num_beams" is not one of'),
        ("--chat-template-kwargs messages=1", '"messages" is set by the server'),
        ("--model other", "both MODEL and --model"),
        ("--api-key one secret-two", "--api-key takes one key"),
        ("--hf-token secret", "set HF_TOKEN"),
    ],
)
def test_the_rest_are_refused_with_the_reason(check, flags, message):
    result = check(flags)
    assert not result.passed
    assert message in result.messages
    assert "secret" not in result.messages


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--max-model-len -1", "means the model's own context"),
        ("--max-model-len auto", "means the model's own context"),
        ("--uvicorn-log-level warning", "--uvicorn-log-level has no effect"),
        ("--sse-keep-alive-interval 0", "streams are kept alive"),
        ("--media-io-kwargs.image.a 1", "decodes the images itself"),
        ("--structured-outputs-config.disable_any_whitespace true", "has no effect"),
        ("--seed 0", "equal requests get equal replies"),
        ("--default-chat-template-kwargs colour=red", "colour has no effect"),
        ("--tool-call-parser glm47", "gives way to the family qwen3"),
    ],
)
def test_what_means_something_else_here_gets_a_warning(check, flags, warning):
    result = check(flags)
    assert result.passed
    assert warning in result.messages


def test_vllms_key_in_the_environment_is_not_passed_over(check, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "k")
    for flags, key in (("", b"k"), ("--api-key ours", b"ours")):
        settings = check(flags).settings
        assert settings["api_key_sha256"] == hashlib.sha256(key).hexdigest()


def test_the_tokenizer_may_repeat_the_models_revision(check):
    flags = f"--revision {SMOL_COMMIT} --tokenizer-revision "
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert check(flags + SMOL_COMMIT, model).passed
    assert "needs a tokenizer" in check(flags + "main", model).messages


def test_the_model_may_follow_a_switch(check, tiny):
    folder = str(tiny["qwen3"].folder)
    assert check(f"--enforce-eager {folder}", model=None).settings["model"] == folder


def test_a_large_engine_is_allowed_to_fill(check):
    flags = "--max-num-seqs 512"
    assert check(flags).settings["scaling"] == {"model": {"max_ongoing_requests": 512}}
    chosen = check(f"{flags} --scaling model.max_ongoing_requests=64")
    assert chosen.settings["scaling"] == {"model": {"max_ongoing_requests": 64}}


@needs_the_cpu_build
def test_a_flag_of_the_gpu_build_passes_for_a_gpu(check):
    assert "add --device gpu" in check("--monokernel").messages
    result = check("--monokernel --device gpu")
    assert result.settings["engine_args"] == {"monokernel": True}
    assert "vLLM has no argument monokernel" in result.messages


def test_another_generation_config_replaces_the_models_own(check, tiny, tmp_path):
    model = shutil.copytree(tiny["qwen3"].folder, tmp_path / "model")
    (model / "generation_config.json").write_text('{"top_k": 20, "top_p": 0.5}')
    (tmp_path / "generation_config.json").write_text('{"top_k": 7}')

    def defaults(flags):
        props = json.loads(check(f"--json {flags}", model, form=None).output)
        params = props["default_generation_settings"]["params"]
        return params["top_k"], params["top_p"]

    assert defaults("") == (20, 0.5)
    assert defaults("--generation-config vllm") == (0, 1)
    assert defaults(f"--generation-config {tmp_path}") == (7, 1)
    assert defaults(f"--generation-config {tmp_path} --top-k 3") == (3, 1)


def test_lora_modules_become_adapters(check, tiny, tmp_path):
    path = str(adapter(tmp_path / "sql", tiny["qwen3"]))
    as_json = json.dumps({"name": "b", "path": path})
    result = check(f"--enable-lora --lora-modules a={path} '{as_json}'")
    assert result.settings["adapters"] == {"a": {"path": path}, "b": {"path": path}}


def test_a_config_file_may_hold_vllms_keys(check, tmp_path):
    file = tmp_path / "vllm.yaml"
    file.write_text(
        """
        kv-cache-dtype: fp8
        compilation-config: '{"mode": 3}'
        speculative-config: '{"method": "ngram"}'
        no-enable-prefix-caching: true
        max-num-seqs: 4
        seed: 42
        served-model-name: [a, b]
        dry_multiplier: 0.8
        """
    )
    settings = check(f"--config {file} --max-num-seqs 8").settings
    assert settings["engine_args"] == {
        "kv_cache_dtype": "fp8",
        "compilation_config": {"mode": 3},
        "enable_prefix_caching": False,
        "max_num_seqs": 8,
    }
    assert settings["speculative_config"] == {"method": "ngram"}
    assert settings["extra_aliases"] == ["b"]
    assert settings["dry_multiplier"] == 0.8
    renamed = check(f"--config {file} --served-model-name c")
    assert renamed.settings["extra_aliases"] == []
    assert "equal requests get equal replies" in renamed.messages


@pytest.mark.full
@pytest.mark.parametrize(
    "flags",
    [
        r"--served-model-name a b -O2 --dry-sequence-breaker '\n' --stop '\\n' -tp 2",
        "--models a.temperature=0.5 --models b.extra_aliases=c --max-num-seqs 300",
    ],
)
def test_the_printed_config_means_the_same(check, tmp_path, flags):
    file = tmp_path / "printed.yaml"
    file.write_text(check(flags).output)
    from_file = check(f"--config {file} --json", model=None, form=None)
    assert from_file.passed, from_file.messages
    assert from_file.output == check(f"{flags} --json", form=None).output


def test_a_parser_does_not_displace_a_family_that_works(check, release):
    folder = release("glm4.6").folder
    flags = "--tool-call-parser hermes --reasoning-parser deepseek_r1"
    assert "family" not in check(flags, folder).settings


def test_a_parser_chooses_the_family_where_detection_fails(check, release):
    folder = release("llama3.1").folder
    bare = "--chat-template '{{ messages[0].content }}'"
    assert "none, because" in check(bare, folder, form=None).output
    result = check(f"{bare} --tool-call-parser llama3_json", folder)
    assert result.settings["family"] == "llama3"
    unfitting = check(f"{bare} --tool-call-parser kimi_k2", folder)
    assert "family" not in unfitting.settings
    assert "--tool-call-parser kimi_k2 has no effect" in unfitting.messages


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({}, "grpc"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, None),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, "http/protobuf"),
    ],
)
def test_the_endpoint_for_traces_becomes_variables(check, monkeypatch, given, protocol):
    monkeypatch.setattr(os, "environ", os.environ.copy() | given)
    endpoint = "http://127.0.0.1:4317"
    # The context is too long, so no server starts.
    check(
        f"--otlp-traces-endpoint {endpoint} --ctx-size 1M", form=None, command="serve"
    )
    assert os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] == endpoint
    assert os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") == protocol


def test_a_cluster_takes_no_endpoint_for_traces(check):
    flags = "--otlp-traces-endpoint http://127.0.0.1:4317 --address http://127.0.0.1:1"
    result = check(flags, form=None, command="serve")
    assert "set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT on its nodes" in result.messages


def test_vllms_flags_are_read_without_torch(tiny):
    script = (
        "import sys; sys.modules.update(ray=None, torch=None); "
        "from drystream.cli import app; app()"
    )
    words = ["check", tiny["qwen3"].folder, "-tp", "2", "--enforce-eager"]
    result = subprocess.run([sys.executable, "-c", script, *words], capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_every_flag_of_vllms_own_parser_is_known_with_its_count_of_values():
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    (file,) = vllms_folder().glob("entrypoints/*/cli_args.py")
    module = import_module(f"vllm.entrypoints.{file.parent.name}.cli_args")
    parser = module.make_arg_parser(FlexibleArgumentParser(add_help=False))
    ours = installed_flags()
    assert parser._option_string_actions.keys() - ours.keys() == set()
    differing = {
        spelling
        for spelling, action in parser._option_string_actions.items()
        if (action.nargs == 0) != (ours[spelling].kind == "switch")
        or (action.nargs == "+" and ours[spelling].kind != "list")
    }
    assert differing == set()
