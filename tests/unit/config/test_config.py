import codecs
import json
import shutil
import subprocess
import sys

import pytest
import yaml

from drystream import ConfigError
from drystream.app import build
from drystream.config import Config, load_config
from drystream.config.settings import GPU_DEFAULTS
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import pin
from drystream.resolver.resolver import Resolver
from harness.data import ROOT
from harness.servers.server import run_command


def from_file(tmp_path, content, flags=None, environment=None):
    file = tmp_path / "drystream.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(flags or {}, environment or {}, file)


def test_flag_over_variable_over_file_over_generation_config_over_built_in(
    tiny, tmp_path
):
    folder = shutil.copytree(tiny["pieces"].folder, tmp_path / "model")
    generation = {
        "temperature": 0.1,
        "top_p": 0.1,
        "min_p": 0.1,
        "repetition_penalty": 1.1,
    }
    (folder / "generation_config.json").write_text(json.dumps(generation))
    (tmp_path / "c.yaml").write_text("temperature: 0.2\ntop_p: 0.2\nmin_p: 0.2")
    environment = {"DRYSTREAM_TEMPERATURE": "0.3", "DRYSTREAM_TOP_P": "0.3"}
    result = run_command(
        "check",
        "--json",
        "--model",
        folder,
        "--config",
        tmp_path / "c.yaml",
        "--temp",
        0.4,
        environment=environment,
    )
    params = json.loads(result.stdout)["default_generation_settings"]["params"]
    assert [
        params[key]
        for key in ("temperature", "top_p", "min_p", "repeat_penalty", "top_k")
    ] == [
        0.4,
        0.3,
        0.2,
        1.1,
        0,
    ]


def test_check_needs_only_a_tokenizer_and_loads_neither_ray_nor_torch(tiny, tmp_path):
    shutil.copy(tiny["pieces"].folder / "tokenizer.json", tmp_path)
    script = (
        "import sys; sys.modules.update(ray=None, torch=None, vllm=None); "
        "from drystream.cli import app; app()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "check",
        "--model",
        tmp_path,
        "--dry-sequence-breakers",
        r"\n,[",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert r'"\n"=13' in result.stdout
    assert '"["=' in result.stdout


@pytest.mark.parametrize(
    "content",
    [
        "dry_sequence_breakers: ['\\n']",
        'dry_sequence_breakers: ["\\n"]',
        'dry_sequence_breakers: "\\n"',
        "dry-sequence-breaker: \\n",
        codecs.BOM_UTF8
        + (
            b"# mine\r\ndry_sequence_breakers:\r\n  - '\\n'\r\n"
            b"alias:\r\nscaling:\r\n  model:\r\n"
        ),
        "dry_sequence_breakers: '\\n'".encode("utf-16"),
    ],
)
def test_files_as_people_save_them(tiny, tmp_path, content):
    assert Resolver(
        tiny["pieces"].resolver.facts, from_file(tmp_path, content)
    ).breakers == [13]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "dry_multipler: 1",
            "dry_multipler: unknown setting; did you mean dry_multiplier?",
        ),
        ("scaling: {model: {max_replica: 2}}", "did you mean max_replicas?"),
        ("scaling: {model: {min_replicas: 3}}", "is below min_replicas"),
        ("temperature: 0,8", 'temperature: Input should be a valid number.*"0,8"'),
        ("temperature: yes", "temperature: Input should be a number"),
        ("top_k: 1\ntop_k: 2", "top_k is set twice"),
        ("temp: 1\ntemperature: 2", "sets temperature a second time"),
        ("dry_sequence_breakers: [1]", "put it in quotes"),
        ("dry_sequence_breakers:\n  - :", "put it in quotes|line 2"),
        ("port: 1\ndry_sequence_breakers: *", "line 2.*dry_sequence_breakers"),
        ("allowed_origins: [example.com]", '"example.com" is not an origin'),
        (
            "allowed_origins: https://example.com/app",
            '"https://example.com/app" is not an origin',
        ),
        (
            "engine_args: {max-model-len: 9}",
            "max_model_len duplicates a drystream setting; use ctx_size",
        ),
        (
            "engine_args: {hf_overrides: yarn}",
            'hf_overrides must be a mapping, not "yarn"',
        ),
        ("port: 70000", "port: Input should be less than or equal to 65535"),
        (
            "scaling: {gateway: {min_replicas: 0}}",
            "gateway.min_replicas: Input should be greater",
        ),
        ("api_key: 0123", "put it in quotes"),
        ("api_key:", "must be a string"),
        ("api_key: ''", "api_key: the key must be"),
        ("a: 1\ntop_k:\u00a01\nb: 2", r"top_k:\\u00a01"),
        ("- a", "expected lines of"),
        (b"alias: \xe9", "not UTF-8"),
    ],
)
def test_a_bad_file_fails_with_the_file_key_and_cause(tmp_path, content, message):
    with pytest.raises(ConfigError, match=rf"drystream\.yaml: .*(?:{message})"):
        from_file(tmp_path, content)


def test_engine_args_merge_across_sources(tmp_path):
    flags = {
        "engine_args": [
            "max-num-seqs=4",
            "hf_overrides.a=[1]",
            "kv_cache_dtype=fp8",
            "logits_processors=m:P",
        ]
    }
    config = from_file(tmp_path, "engine_args: {seed: 1, max_num_seqs: 2}", flags)
    expected = {
        "seed": 1,
        "max_num_seqs": 4,
        "hf_overrides": {"a": [1]},
        "kv_cache_dtype": "fp8",
    }
    assert config.engine_args == expected | {"logits_processors": ["m:P"]}
    with pytest.raises(ConfigError, match=r"--engine-arg: .* is not KEY=JSON"):
        load_config({"engine_args": ["hf_overrides={a: 1}"]}, {}, None)


ONE_GPU = {"device": "gpu"}
TWO_GPUS = {"device": "gpu", "pipeline_parallel_size": 2}
CPU = {"device": "cpu"}


@pytest.mark.parametrize(
    ("settings", "name", "harmless", "contradicting"),
    [
        (ONE_GPU, "data_parallel_size", 1, 2),
        (ONE_GPU, "distributed_executor_backend", "mp", "ray"),
        (ONE_GPU, "distributed_executor_backend", "uni", "external_launcher"),
        (TWO_GPUS, "distributed_executor_backend", "ray", "mp"),
        (TWO_GPUS, "distributed_executor_backend", "mine.Executor", "uni"),
        (CPU, "distributed_executor_backend", "mp", "ray"),
        (ONE_GPU, "device_ids", [0], [1]),
        (ONE_GPU, "ray_workers_use_nsight", False, True),
        (TWO_GPUS, "prefill_context_parallel_size", 1, 2),
        (TWO_GPUS, "nnodes", 1, 2),
        (TWO_GPUS, "data_parallel_backend", "mp", "ray"),
        (CPU, "data_parallel_size_local", 1, 0),
        (CPU, "data_parallel_rank", None, 0),
    ],
)
def test_engine_args_that_contradict_the_placement_fail_by_name(
    settings, name, harmless, contradicting
):
    def load(value):
        return load_config(
            settings | {"engine_args": [f"{name}={json.dumps(value)}"]}, {}, None
        )

    assert load(harmless).engine_args == {name: harmless}
    with pytest.raises(ConfigError, match=f"--engine-arg: {name}=.* contradicts"):
        load(contradicting)


def test_parallelism_that_needs_no_more_gpus_is_allowed():
    assert Config(
        **CPU, engine_args={"data_parallel_size": 2, "data_parallel_size_local": 2}
    ).engine_args
    assert Config(
        **ONE_GPU,
        tensor_parallel_size=2,
        engine_args={"decode_context_parallel_size": 2},
    ).engine_args


def test_a_breaker_flag_replaces_both_kinds_from_the_file(tmp_path):
    config = from_file(
        tmp_path, "dry_sequence_breaker_text: Bob", {"dry_sequence_breakers": ["none"]}
    )
    assert (config.dry_sequence_breakers, config.dry_sequence_breaker_text) == (
        [],
        None,
    )


def test_a_misspelt_variable_is_an_error_but_a_kubernetes_service_link_is_not():
    links = {
        "DRYSTREAM_PORT": "tcp://10.0.0.1:80",
        "DRYSTREAM_SERVE_SVC_SERVICE_HOST": "10.0.0.1",
    }
    assert load_config({}, links, None).port == 8000
    with pytest.raises(
        ConfigError, match="DRYSTREAM_TOPK: unknown setting; did you mean top_k"
    ):
        load_config({}, {"DRYSTREAM_TOPK": "1"}, None)


def test_origins_are_written_as_browsers_send_them():
    assert Config(
        allowed_origins="HTTPS://A.example:443/, http://b:8080"
    ).allowed_origins == [
        "https://a.example",
        "http://b:8080",
    ]


def test_a_revision_is_pinned_to_its_commit():
    pinned = pin(Config(model="distilbert/distilgpt2", revision="main"))
    assert len(pinned.revision) == 40
    assert ModelFacts(pinned).context == 1024


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"dry_sequence_breakers": "ab"}, '"ab" must be exactly one token'),
        ({"api_key": "k"}, "logs its args"),
    ],
)
def test_the_serve_builder_validates(tiny, args, message):
    with pytest.raises(ConfigError, match=message):
        build({"model": str(tiny["pieces"].folder)} | args)


@pytest.mark.parametrize(
    "file", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda file: file.name
)
def test_the_ready_configurations_load(file):
    assert load_config({}, {}, file).dry_multiplier > 0


RELEASED_CONFIGS = ROOT / "tests/cases/format-1/configs"


@pytest.mark.parametrize(
    "file",
    sorted(RELEASED_CONFIGS.rglob("*.yaml")),
    ids=lambda file: str(file.relative_to(RELEASED_CONFIGS)),
)
def test_the_configurations_of_earlier_releases_load_whole(file):
    config = load_config({}, {}, file)
    implied = GPU_DEFAULTS if config.on_gpu else {}
    written = yaml.safe_load(file.read_text())
    assert config.engine_settings() | config.live_settings() == implied | written


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [key for key in Config.model_fields if f"`{key}`" not in manual] == []
