"""Which adapters `check` takes, and what their jobs carry."""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from drystream import ConfigError
from drystream.config import Config, validate
from drystream.core.messages import Adapter, Request
from drystream.resolver.adapters import all_resolvers
from drystream.resolver.loading.model_facts import ModelFacts
from harness.tiny_models.adapters import adapter


@pytest.fixture
def model(tiny):
    return tiny["pieces"]


def resolvers(model, entry, commits=None, **settings):
    config = validate(
        Config, {"model": str(model.folder), "adapters": {"sql": entry}} | settings, ""
    )
    return all_resolvers(ModelFacts(config), config, {} if commits is None else commits)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"base_model_name_or_path": "org/other"}, 'its base is "org/other"'),
        ({"rank": 128}, "its rank is 128, but engine_args.max_lora_rank is 64"),
        ({"rank_pattern": {"q_proj": 128}}, "its rank is 128"),
        ({"r": 8}, r"its rank is 8, but .* has the shapes \[4, 64\] and \[64, 4\]"),
        ({"r": "4"}, "no positive integer"),
        ({"size": 32}, "has 32 inputs, but in its base it has 64"),
        (
            {"modules": ["model.layers.1.self_attn.q_proj"]},
            "it adapts layer 1, but its base has only 1",
        ),
        (
            {"modules": ["transformer.h.0.attn.c_attn"]},
            "c_attn.*which its base does not have",
        ),
        ({"modules": ["layers.0.self_attn.q_proj"]}, "which its base does not have"),
        ({"modules": ["model.visual.blocks.0.qkv"]}, "which its base does not have"),
        ({"lora_alpha": None}, "its lora_alpha is null"),
        ({"rank_pattern": [1]}, "its rank_pattern is"),
        ({"modules": ["lm_head"]}, "has 64 outputs, but in its base it has"),
        ({"modules": []}, "holds no LoRA matrix"),
        ({"peft_type": "IA3"}, 'its peft_type is "IA3"'),
        ({"use_dora": True}, "cannot serve its use_dora"),
        ({"modules_to_save": ["lm_head"]}, "cannot serve its modules_to_save"),
        ({"bias": "all"}, "cannot serve its bias"),
        ({"init_lora_weights": "pissa"}, "cannot serve its init_lora_weights"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_by_name(
    model, tmp_path, fault, message
):
    with pytest.raises(ConfigError, match=rf"^adapters\.sql: .*{message}"):
        resolvers(model, str(adapter(tmp_path, model, **fault)))


def rewrite(file, change):
    save_file(change(load_file(file)), file)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("adapter_config.json", os.unlink, "has no adapter_config.json"),
        (
            "adapter_config.json",
            lambda file: file.write_text("{"),
            "adapter_config.json: ",
        ),
        (
            "adapter_config.json",
            lambda file: file.write_text("{}"),
            "adapter_config.json has no r",
        ),
        ("adapter_model.safetensors", os.unlink, "has no adapter_model.safetensors"),
        (
            "adapter_model.safetensors",
            lambda file: os.truncate(file, 4000),
            "cannot be read",
        ),
        (
            "adapter_model.safetensors",
            lambda file: file.write_text("version https://git-lfs"),
            "cannot be read",
        ),
        (
            "adapter_model.safetensors",
            lambda file: rewrite(file, lambda w: dict(list(w.items())[1:])),
            "only one of",
        ),
        (
            "adapter_model.safetensors",
            lambda file: rewrite(file, lambda w: w | {"x": np.ones(1)}),
            "no LoRA matrix",
        ),
    ],
)
def test_so_is_one_whose_files_are_damaged(model, tmp_path, name, damage, message):
    damage(adapter(tmp_path, model) / name)
    with pytest.raises(ConfigError, match=rf"^adapters\.sql: .*{message}"):
        resolvers(model, str(tmp_path))


def test_a_folder_of_an_unknown_user_is_no_folder(model):
    with pytest.raises(ConfigError, match="~nobody9/sql: no such folder"):
        resolvers(model, "~nobody9/sql")


@pytest.mark.parametrize("layer", ["head", "embeddings"])
def test_a_layer_that_the_engine_would_skip_cannot_be_adapted(model, tmp_path, layer):
    entry = str(adapter(tmp_path, model, **{layer: True}))
    assert len(resolvers(model, entry)) == 2
    with pytest.raises(ConfigError, match="which vLLM would skip"):
        resolvers(model, entry, engine_args={"enable_lora_embedding_modules": False})


def test_the_rank_limit_is_the_engines(model, tmp_path):
    entry = str(adapter(tmp_path, model, rank=16))
    with pytest.raises(ConfigError, match="max_lora_rank is 8"):
        resolvers(model, entry, engine_args={"max-lora-rank": 8})


@pytest.mark.parametrize(
    "named", [None, "org/{}", "/hub/models--org--{}/snapshots/0a1b/", "C:\\models\\{}"]
)
def test_a_copy_of_its_base_will_do(model, tmp_path, named):
    base = named and named.format(model.folder.name.upper())
    assert (
        resolvers(model, str(adapter(tmp_path, model, base_model_name_or_path=base)))[
            1
        ].name
        == "sql"
    )


def test_and_so_will_one_that_the_operator_vouches_for(model, tmp_path):
    folder = adapter(tmp_path, model, base_model_name_or_path="org/name-4bit")
    assert (
        resolvers(model, {"path": str(folder), "base": "org/name-4bit"})[1].name
        == "sql"
    )


def test_its_defaults_lie_over_the_models(model, tmp_path):
    entry = {
        "path": str(adapter(tmp_path, model)),
        "temperature": 0,
        "dry_sequence_breaker_text": ["Bob"],
    }
    both = resolvers(
        model, entry, temperature=0.5, top_k=7, dry_sequence_breakers=["\n"]
    )
    assert [
        (each.defaults.temperature, each.defaults.top_k, each.breakers) for each in both
    ] == [
        (0.5, 7, [13]),
        (0, 7, ["Bob"]),
    ]
    with pytest.raises(
        ConfigError, match=r'^adapters\.sql: .*"ab" must be exactly one token'
    ):
        resolvers(model, entry | {"dry_sequence_breakers": ["ab"]})


def test_the_router_tells_adapters_their_versions_and_keys_apart(model, tmp_path):
    base, old = resolvers(model, str(adapter(tmp_path, model)))
    os.utime(tmp_path / "adapter_model.safetensors", (0, 2**32))
    _, new = resolvers(model, str(tmp_path))
    jobs = [
        each.prepare(Request([["Hi"]], cache_salt=salt)).jobs[0]
        for each in (base, old, new)
        for salt in "ab"
    ]
    assert len({tuple(job.prefix_keys) for job in jobs}) == 6


def test_one_from_the_hub_stays_at_the_first_good_commit_of_its_branch(
    model, tmp_path, monkeypatch
):
    head = adapter(tmp_path / "bad", model, use_dora=True)
    monkeypatch.setattr(
        "drystream.core.hub.snapshot_download",
        lambda name, revision, **_: tmp_path / revision if revision else head,
    )
    commits = {}
    with pytest.raises(ConfigError):
        resolvers(model, "org/sql", commits)
    for commit in ("0a1b", "2c3d"):
        head = adapter(tmp_path / commit, model)
        (_, served) = resolvers(model, "org/sql", commits)
        assert served.adapter == Adapter("org/sql", "0a1b")
    (_, named) = resolvers(model, {"path": "org/sql", "revision": "2c3d"}, commits)
    assert named.adapter.revision == "2c3d"
