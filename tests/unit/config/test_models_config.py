"""`models`, `adapters` and `api_keys` in a config, and their Serve applications."""

import json
import re

import pytest
import yaml

from drystream import ConfigError
from drystream.app import build
from drystream.cli.checked import check_models
from drystream.config import Config, GatewayConfig, load_config, validate
from drystream.config.keys import key_digest
from drystream.ray_serve.applications import applications, is_ours
from harness.servers.server import run_command
from tests.unit.config.test_config import from_file

TWO = """
temperature: 0.7
dry_sequence_breaker_text: ["User:"]
engine_args: {max_num_seqs: 8, seed: 1}
scaling: {model: {max_replicas: 3}, gateway: {max_replicas: 2}}
models:
  writer: {model: org/name, Dry-Multiplier: 0.8, dry_sequence_breakers: ["\\n"]}
  coder:
    model: org/other
    temperature:
    tensor_parallel_size: 2
    engine_args: {seed: 2}
    scaling: {model: {min_replicas: 0}}
    adapters: {coder-sql: {path: org/sql, temp: 0}}
"""
DIGEST = key_digest("secret")


def test_keys_at_the_top_are_every_models_defaults(tmp_path):
    writer, coder = from_file(
        tmp_path, TWO, flags={"top_k": "5", "dry_multiplier": "0.1"}
    ).served_models()
    assert [
        (each.name, each.temperature, each.top_k, each.dry_multiplier)
        for each in (writer, coder)
    ] == [
        ("writer", 0.7, 5, 0.8),
        ("coder", 0.7, 5, 0.1),
    ]
    assert (writer.dry_sequence_breaker_text, coder.dry_sequence_breaker_text) == (
        None,
        ["User:"],
    )
    assert writer.engine_args == {"max_num_seqs": 8, "seed": 1}
    assert (
        coder.engine_args.items()
        >= {"max_num_seqs": 8, "seed": 2, "enable_lora": True}.items()
    )
    assert (coder.scaling.model.min_replicas, coder.scaling.model.max_replicas) == (
        0,
        3,
    )
    assert coder.for_adapter("coder-sql").temperature == 0


@pytest.mark.parametrize(
    ("own", "minimum"), [({}, 0), ({"resolver": {"min_replicas": 1}}, 1)]
)
def test_a_resolver_goes_to_zero_with_its_model_unless_the_entry_keeps_it(
    tmp_path, own, minimum
):
    top = {"model": {"min_replicas": 0}, "resolver": {"min_replicas": 1}}
    config = from_file(
        tmp_path,
        json.dumps(
            {"scaling": top, "models": {"a": {"model": "org/a", "scaling": own}}}
        ),
    )
    assert config.models["a"].scaling.resolver.min_replicas == minimum


def test_models_adapters_and_keys_as_flags():
    flags = {
        "models": ["a=org/a", "b.model=org/b", "b.adapters.sql=org/sql"],
        "api_keys": [f"ann={DIGEST.upper()}  -"],
    }
    config = load_config(flags, {}, None)
    assert [model.model for model in config.served_models()] == ["org/a", "org/b"]
    assert (config.models["b"].adapters["sql"].path, config.api_keys["ann"].sha256) == (
        "org/sql",
        DIGEST,
    )


def test_a_flag_changes_a_part_of_a_short_entry_whose_name_has_dots(tmp_path):
    content = "model: top\nmodels: {qwen2.5: org/a, b: {adapters: {sql-v1.2: org/sql}}}"
    flags = [
        "qwen2.5.temp=0.5",
        "b.adapters.sql-v1.2.top_k=3",
        "c.1=org/c",
        "c.1.scaling.model.max_replicas=2",
    ]
    a, b, c = from_file(tmp_path, content, {"models": flags}).served_models()
    assert (a.name, a.model, a.temperature) == ("qwen2.5", "org/a", 0.5)
    assert (b.adapters["sql-v1.2"].path, b.adapters["sql-v1.2"].top_k) == ("org/sql", 3)
    assert (c.name, c.model, c.scaling.model.max_replicas) == ("c.1", "org/c", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("models: {a: {model: m, top_p: 2}}", r"models\.a: top_p: .*not 2"),
        (
            "models: {a: {model: m, temprature: 1}}",
            r"models\.a: temprature: unknown setting; did you mean temperature",
        ),
        ("top_p: 2\nmodels: {a: m}", r"yaml: top_p: "),
        ("scaling: 3\nmodels: {a: m}", r"yaml: scaling: "),
        (
            "models: {a: {model: m, scaling: {model: {min_replicas: 2}}}}",
            r"models\.a: scaling model: max_replicas",
        ),
        (
            (
                "device: gpu\nengine_args: {device_ids: [0]}\n"
                "models: {a: {model: m, tensor_parallel_size: 2}}"
            ),
            r"\.a: eng",
        ),
        ("models: {a: {temperature: 1}}", r"models\.a: set model"),
        ("models: [a, b]", "models: expected lines of"),
        ("models: {a: [m]}", r"models\.a: expected lines of"),
        ("models: {3.10: m}", "YAML read 3.1; put it in quotes"),
        ("models: {two words: m}", 'the name "two words" must be'),
        ("models: {a/b: m, 'a:b': m}", "models.a:b: .* the same as a/b"),
        ("models:\n  a: m\n  a: n", "a is set twice"),
        (
            "models: {a: {model: m, port: 1}}",
            r"models\.a: port: this is for the whole server",
        ),
        (
            "models: {a: {model: m, api_keys: {}}}",
            r"models\.a: api_keys: this is for the whole server",
        ),
        (
            "models: {a: {model: m, scaling: {gateway: {}}}}",
            "all models share the gateway",
        ),
        ("models: {a: {model: m, alias: b}}", "alias: a model's name is its key"),
        ("adapters: {s: p}\nmodels: {a: m}", "adapters: it cannot stand beside models"),
        (
            "models: {a: m, b: {model: m, adapters: {a: p}}}",
            r"models\.b\.adapters\.a: models\.a has the same name",
        ),
        ("alias: a\nadapters: {a: p}", r"adapters\.a: the model has the same name"),
        (
            "adapters: {s: {path: p, temprature: 0}}",
            r"adapters s\.temprature: unknown setting; did you mean temp",
        ),
        ("adapters: {s: {temperature: 0}}", r"adapters s\.path: Field required"),
        (
            "adapters: {s: {path: p, temp: 0, temperature: 1}}",
            "sets temperature a second time",
        ),
        ("adapters: {'': p}", 'adapters: the name "" must be'),
        (
            "default_model: b\nmodels: {a: m}",
            'default_model: "b" is not among the models: a',
        ),
        ("scaling: {resolver: {min_replicas: 0}}", "only in an entry of models"),
        ("models:", "it is empty, and no model is set either"),
        (
            "models: {a: {model: m, top_p: 2}, b: {model: m, top_k: x}}",
            r"models\.a: top_p.*\n.*models\.b: top_k",
        ),
        (
            "adapters: {s: p}\nengine_args: {max_lora_rank: 4}",
            "max_lora_rank must be one of 1, 8, .*not 4",
        ),
        (
            "adapters: {s: p}\nengine_args: {max_loras: '2'}",
            "max_loras must be a positive integer",
        ),
        ("adapters: {s: p}\nengine_args: {max_cpu_loras: 2}", r"below max_loras \(4\)"),
        (f"api_keys: {{k: {DIGEST}, l: {DIGEST}}}", "l has the same digest as k"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        from_file(tmp_path, content)


@pytest.mark.parametrize(
    "keys",
    ["{k: sk-hush}", "{k: {sha256: sk-hush}}", "{k: {key: sk-hush}}", "[sk-hush]"],
)
def test_a_key_in_place_of_its_digest_is_refused_and_not_repeated(tmp_path, keys):
    for load in (
        lambda: from_file(tmp_path, f"api_keys: {keys}"),
        lambda: load_config({"api_keys": [keys]}, {}, None),
        lambda: load_config({}, {"DRYSTREAM_API_KEYS": keys}, None),
    ):
        with pytest.raises(ConfigError, match=r"(?i)api.keys") as error:
            load()
        assert "hush" not in str(error.value)


def test_lists_that_lost_their_last_line_allow_nothing(tmp_path):
    assert from_file(tmp_path, "api_keys:\n  # ann: ...").live_settings() == {
        "api_keys": {}
    }
    assert (
        from_file(tmp_path, f"api_keys:\n  ann:\n    sha256: {DIGEST}\n    models:")
        .api_keys["ann"]
        .models
        == []
    )


def restarted(tmp_path, change):
    """Serve restarts an application when its args change."""
    settings = yaml.safe_load(TWO)
    before = {
        each["name"]: each["args"]
        for each in applications(from_file(tmp_path, json.dumps(settings)))
    }
    change(settings)
    after = {
        each["name"]: each["args"]
        for each in applications(from_file(tmp_path, json.dumps(settings)))
    }
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda top: top["models"].update(third="org/third"), {"drystream-third"}),
        (lambda top: top["models"].pop("writer"), {"drystream-writer"}),
        (
            lambda top: top["models"]["coder"].update(model="org/new"),
            {"drystream-coder"},
        ),
        (lambda top: top["models"]["coder"]["adapters"].update(more="org/more"), set()),
        (
            lambda top: top["models"]["writer"].update(adapters={"first": "org/first"}),
            {"drystream-writer"},
        ),
        (
            lambda top: top.update(
                api_keys={"ann": DIGEST}, temperature=0, default_model="coder"
            ),
            set(),
        ),
        (lambda top: top.update(cpus={"gateway": 2}), {"drystream"}),
    ],
)
def test_a_change_restarts_only_what_it_concerns(tmp_path, change, expected):
    assert restarted(tmp_path, change) == expected


def test_the_first_model_stays_first_in_a_serve_config_with_sorted_keys(tmp_path):
    gateway, *models = json.loads(
        json.dumps(applications(from_file(tmp_path, TWO)), sort_keys=True)
    )
    assert (
        validate(
            GatewayConfig, gateway["deployments"][0]["user_config"], ""
        ).default_model
        == "writer"
    )
    assert all(map(is_ours, [gateway, *models]))
    assert not is_ours(
        {"name": "drystream-theirs", "import_path": "drystream.app:build"}
    )


def test_the_one_model_builder_says_what_to_do_with_several():
    with pytest.raises(ConfigError, match="each model is an application of its own"):
        build({"models": {"a": {"model": "m"}}})


def test_check_names_every_model_that_fails(tiny, tmp_path):
    folders = {name: str(tiny[name].folder) for name in ("pieces", "qwen3")}
    config = {
        "dry_sequence_breakers": ["ab"],
        "models": folders | {"lost": "/no/folder"},
    }
    with pytest.raises(ConfigError) as error:
        check_models(from_file(tmp_path, json.dumps(config)), "check")
    breaker, folder = re.split(r"\n(?=models\.)", str(error.value))
    assert breaker.startswith("models.pieces: ")
    assert '"ab" must be exactly one token' in breaker
    assert folder == "models.lost: model /no/folder: no such folder"


def test_check_holds_a_keys_models_against_the_names_that_are_served(
    tiny, tmp_path, monkeypatch
):
    folder = tiny["pieces"].folder
    monkeypatch.chdir(folder.parent)

    def check(allowed, **settings):
        keys = {"k": {"sha256": DIGEST, "models": [allowed]}}
        check_models(
            from_file(
                tmp_path,
                json.dumps({"model": folder.name, "api_keys": keys} | settings),
            ),
            "check",
        )

    check(str(folder))
    with pytest.raises(
        ConfigError,
        match=rf'api_keys\.k\.models: "{folder.name}" is not one of {folder}',
    ):
        check(folder.name)
    with pytest.raises(
        ConfigError, match=r"api_keys\.k: it is the same key as api_key"
    ):
        check(str(folder), api_key="secret")


def test_check_prints_the_props_of_each_name(tiny):
    flags = [f"--models={name}={tiny[name].folder}" for name in ("qwen3", "pieces")]
    props = json.loads(
        run_command("check", "--json", "--dry-sequence-breaker", r"\n", *flags).stdout
    )
    breakers = {
        name: each["default_generation_settings"]["params"]
        for name, each in props.items()
    }
    assert {name: each["dry_sequence_breakers"] for name, each in breakers.items()} == {
        "qwen3": [198],
        "pieces": [13],
    }


def test_a_config_without_them_becomes_the_one_application_that_it_was():
    (application,) = applications(Config(model="org/name", temperature=0.5))
    assert (application["name"], application["import_path"]) == (
        "drystream",
        "drystream.app:build",
    )
    assert application["args"] == {"model": "org/name"}
    settings = {
        each["name"]: each.get("user_config") for each in application["deployments"]
    }
    assert settings == {
        "gateway": {"temperature": 0.5},
        "resolver": {"temperature": 0.5},
        "model": None,
    }
