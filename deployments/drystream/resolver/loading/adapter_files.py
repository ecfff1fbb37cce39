"""Whether a LoRA adapter in PEFT's format fits its base model.

Only the header of its weights is read.
"""

import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from drystream.config.lora import highest_rank, is_in_the_text_layers
from drystream.config.settings import AdapterConfig
from drystream.core.hub import ADAPTER_SETTINGS, ADAPTER_WEIGHTS, read_json
from drystream.core.messages import Json
from drystream.errors import ConfigError, show
from drystream.resolver.loading.model_facts import ModelFacts

Shape = list[int]

# Each of these changes what an adapter means, and vLLM has none of them.
_UNSUPPORTED_OPTIONS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "modules_to_save",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
)
_INITS_THAT_KEEP_THE_BASE = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?:embedding_)?(?P<side>[AB])(?:\.weight)?")
_LAYER = re.compile(r"\.layers\.(\d+)\.")
# The config.json of these gives the size of every projection.
# Other types vary their sizes by layer, or add gates.
_PLAIN_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_PLAIN_MODULE = re.compile(
    r"(base_model\.model\.)?"
    r"(model\.layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj"
    r"|model\.embed_tokens|lm_head)"
)


def check_adapter(folder: Path, adapter: AdapterConfig, facts: ModelFacts) -> None:
    for file in (ADAPTER_SETTINGS, ADAPTER_WEIGHTS):
        if not (folder / file).is_file():
            raise ConfigError(f"{adapter.path} has no {file}")
    settings = read_json(folder / ADAPTER_SETTINGS)
    _check_options(settings)
    _check_base(settings.get("base_model_name_or_path"), adapter, facts)
    factors = _read_factors(folder / ADAPTER_WEIGHTS)
    engine_args = facts.config.engine_args
    _check_ranks(settings, factors, highest_rank(engine_args))
    adapts_embeddings = engine_args.get("enable_lora_embedding_modules", True)
    for module, (down, up) in factors.items():
        if module.endswith(("lm_head", "embed_tokens")) and not adapts_embeddings:
            raise ConfigError(
                f"it adapts {show(module)}, which vLLM would skip, "
                "because engine_args.enable_lora_embedding_modules is off"
            )
        _check_sizes(module, down[-1], up[0], facts.model_config)


def _check_options(settings: Json) -> None:
    if str(settings.get("peft_type", "LORA")).upper() != "LORA":
        raise ConfigError(
            f"its peft_type is {show(settings['peft_type'])}, "
            "but only LORA can be served"
        )
    for key in ("r", "lora_alpha", "target_modules"):
        if key not in settings:
            raise ConfigError(f"its {ADAPTER_SETTINGS} has no {key}")
    if not isinstance(settings["lora_alpha"], int | float):
        raise ConfigError(
            f"its lora_alpha is {show(settings['lora_alpha'])}, which is no number"
        )
    if not isinstance(settings.get("rank_pattern"), dict | None):
        raise ConfigError(
            f"its rank_pattern is {show(settings['rank_pattern'])}, which is no mapping"
        )
    unsupported = [key for key in _UNSUPPORTED_OPTIONS if settings.get(key)]
    if settings.get("bias", "none") != "none":
        unsupported.append("bias")
    init = settings.get("init_lora_weights")
    if isinstance(init, str) and init.lower() not in _INITS_THAT_KEEP_THE_BASE:
        unsupported.append("init_lora_weights")
    if unsupported:
        key = unsupported[0]
        raise ConfigError(
            f"vLLM cannot serve its {key} of {show(settings[key])}; "
            "merge it into the model"
        )


def _check_base(named: object, adapter: AdapterConfig, facts: ModelFacts) -> None:
    if not named or named == adapter.base:
        return
    own_names = [facts.config.model, facts.model_config.get("_name_or_path", "")]
    if _short_name(str(named)) not in map(_short_name, own_names):
        raise ConfigError(
            f"its base is {show(named)}, but the model is {show(facts.config.model)}. "
            "If those are the same weights, give the adapter that name as its base"
        )


def _short_name(name: str) -> str:
    """The last part of a model's name.

    Copies keep it, whether in a folder, in the hub's cache or under another owner.
    """
    name = re.sub(r"/snapshots/[0-9a-f]+$", "", name.rstrip("/"))
    return re.split(r"[/\\]|--", name)[-1].lower()


def _read_shapes(file: Path) -> dict[str, Shape]:
    try:
        with safe_open(file, "numpy") as weights:
            names = weights.keys()
            return {name: weights.get_slice(name).get_shape() for name in names}
    except (SafetensorError, OSError) as error:
        raise ConfigError(f"{file} cannot be read: {error}") from None


def _read_factors(file: Path) -> dict[str, tuple[Shape, Shape]]:
    """The shapes of each module's two matrices."""
    sides: dict[str, dict[str, Shape]] = {}
    for name, shape in _read_shapes(file).items():
        factor = _FACTOR.fullmatch(name)
        # PEFT saves a copy of the embeddings that it adapts.
        is_base_copy = name.endswith(".base_layer.weight")
        if factor and len(shape) >= 2:
            sides.setdefault(factor["module"], {})[factor["side"]] = shape
        elif not is_base_copy:
            raise ConfigError(f"its tensor {show(name)} is no LoRA matrix")
    if not sides:
        raise ConfigError(f"its {ADAPTER_WEIGHTS} holds no LoRA matrix")
    for module, found in sides.items():
        if len(found) < 2:
            raise ConfigError(f"it has only one of the two matrices of {show(module)}")
    return {module: (found["A"], found["B"]) for module, found in sides.items()}


def _check_ranks(
    settings: Json, factors: dict[str, tuple[Shape, Shape]], limit: int
) -> None:
    by_module = settings.get("rank_pattern") or {}
    declared = [settings["r"], *by_module.values()]
    for rank in declared:
        if type(rank) is not int or rank < 1:
            raise ConfigError(f"its rank is {show(rank)}, which is no positive integer")
        if rank > limit:
            raise ConfigError(
                f"its rank is {rank}, but engine_args.max_lora_rank is {limit}"
            )
    for module, (down, up) in factors.items():
        is_stacked = "experts" in module
        if not is_stacked and (down[0] not in declared or up[-1] != down[0]):
            raise ConfigError(
                f"its rank is {settings['r']}, "
                f"but {show(module)} has the shapes {down} and {up}"
            )


def _check_sizes(module: str, inputs: int, outputs: int, model: Json) -> None:
    """Refuses what vLLM would take in silence.

    It pads a matrix that is too small, and skips a module that the model lacks.
    """
    if model.get("model_type") in _PLAIN_TYPES and not _PLAIN_MODULE.fullmatch(module):
        raise ConfigError(f"it adapts {show(module)}, which its base does not have")
    layer = _LAYER.search(module)
    if not is_in_the_text_layers(module) or "hidden_size" not in model:
        return
    layers = model.get("num_hidden_layers")
    if layer and layers and int(layer[1]) >= layers:
        raise ConfigError(f"it adapts layer {layer[1]}, but its base has only {layers}")
    projection = module.rpartition(".")[2]
    base_inputs, base_outputs = _projection_sizes(model).get(projection, (None, None))
    for side, found, wanted in (
        ("inputs", inputs, base_inputs),
        ("outputs", outputs, base_outputs),
    ):
        if wanted and found != wanted:
            raise ConfigError(
                f"{show(module)} has {found} {side}, but in its base it has {wanted}"
            )


def _projection_sizes(model: Json) -> dict[str, tuple[int | None, int | None]]:
    """The inputs and outputs of each projection, as far as config.json tells them."""
    hidden = model["hidden_size"]
    queries = keys = inner = None
    heads = model.get("num_attention_heads")
    if model.get("model_type") in _PLAIN_TYPES and heads:
        head_size = model.get("head_dim") or hidden // heads
        queries = heads * head_size
        keys = (model.get("num_key_value_heads") or heads) * head_size
        inner = model.get("intermediate_size")
    return {
        "q_proj": (hidden, queries),
        "k_proj": (hidden, keys),
        "v_proj": (hidden, keys),
        "o_proj": (queries, hidden),
        "gate_proj": (hidden, inner),
        "up_proj": (hidden, inner),
        "down_proj": (inner, hidden),
        "embed_tokens": (model.get("vocab_size"), hidden),
        "lm_head": (hidden, model.get("vocab_size")),
    }
