import pytest

from drystream.config import Config, load_config
from drystream.errors import ConfigError
from drystream.ray_serve.placement import GPU_COUNT_LABEL, model_placement


@pytest.mark.parametrize(
    ("settings", "largest_node", "strategy", "avoided"),
    [
        ({}, 8, "STRICT_PACK", None),
        ({}, 0, "STRICT_PACK", None),
        ({}, 2, "PACK", None),
        ({"min_gpus_per_node": 1}, 8, "PACK", None),
        ({"min_gpus_per_node": 2}, 8, "PACK", "!in(1)"),
        ({"pipeline_parallel_size": 2}, 8, "STRICT_PACK", None),
        ({"pipeline_parallel_size": 2}, 4, "PACK", "!in(1,2,3)"),
        ({"pipeline_parallel_size": 2}, 0, "PACK", "!in(1,2,3)"),
    ],
)
def test_gpus_stay_together_if_they_can(settings, largest_node, strategy, avoided):
    config = Config(device="gpu", tensor_parallel_size=4, **settings)
    placement = model_placement(config, largest_node)
    assert placement["placement_group_strategy"] == strategy
    for labels in placement["placement_group_bundle_label_selector"]:
        assert labels.get(GPU_COUNT_LABEL) == avoided


def test_a_model_has_its_own_variables_over_the_defaults(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(
        "engine_env: {BOTH: 1, OVER: a, GONE: a}\n"
        "models: {a: {model: a, engine_env: {OVER: 0.5, GONE: null}}}"
    )
    (model,) = load_config({}, {}, file).served_models()
    variables = model_placement(model, 0)["ray_actor_options"]["runtime_env"][
        "env_vars"
    ]
    assert [variables.get(name) for name in ("BOTH", "OVER", "GONE")] == [
        "1",
        "0.5",
        None,
    ]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"engine_env": ["CUDA_VISIBLE_DEVICES=1"]}, "CUDA_VISIBLE_DEVICES"),
        ({"engine_env": ["VLLM_X=true"]}, "write 1 or 0"),
        ({"engine_env": ["A B=1"]}, "A B"),
        ({"gpu_type": "H100", "device": "cpu"}, "on a CPU"),
        ({"gpu_type": "!in(L4)", "device": "gpu"}, "gpu.type"),
    ],
)
def test_what_ray_cannot_give_is_refused(flags, named):
    with pytest.raises(ConfigError, match=named):
        load_config(flags, {}, None)


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({"device": "cpu"}, None),
        ({"device": "gpu"}, 600),
        ({"device": "gpu", "cold_start_timeout": 120}, 120),
    ],
)
def test_a_request_waits_longer_for_a_gpu(settings, seconds):
    assert Config(**settings).live_settings().get("cold_start_timeout") == seconds
