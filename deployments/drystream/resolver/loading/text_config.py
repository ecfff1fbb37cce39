"""The part of a model's `config.json` that describes its language model."""

import json
import subprocess
import sys
from functools import cache

from drystream.core.messages import Json
from drystream.errors import ConfigError, show

NESTINGS = ("text_config", "llm_config", "language_config", "thinker_config")
# These describe the whole checkpoint, so they are taken from its top.
_OUTER_KEYS = ("model_type", "architectures", "_name_or_path", "eos_token_id")
_CONTEXT_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
# Under these, the context in the config already includes the rope's `factor`.
_SCALED_ROPES = {
    "su",
    "longrope",
    "llama3",
    "proportional",
    "yarn",
    "deepseek_yarn",
    "deepseek_llama_scaling",
}

# Left alone, transformers would import torch, which costs five seconds and 600 MB.
_ASK_TRANSFORMERS = """
import json, sys
sys.modules["torch"] = None
from transformers import AutoConfig
config = AutoConfig.for_model(**json.load(sys.stdin))
print(config.get_text_config().to_json_string(use_diff=False))
"""


def read_text_config(published: Json, overrides: Json) -> Json:
    """As in vLLM, an override of a nested config keeps the keys that it omits."""
    config = _overridden(published, overrides, "engine_args: hf_overrides")
    levels = [config]
    while key := next((key for key in NESTINGS if levels[-1].get(key)), None):
        levels.append(levels[-1][key])
    text = levels[-1]
    typed = [level for level in levels if "model_type" in level]
    if typed and not (vocabulary_size(text) and context_length(text)):
        text = _transformers_view(json.dumps(typed[-1])) | text
    outer = {key: config[key] for key in _OUTER_KEYS if config.get(key) is not None}
    return config | text | outer


def _overridden(config: Json, overrides: Json, where: str) -> Json:
    merged = config | overrides
    for key in overrides.keys() & set(NESTINGS):
        if not isinstance(overrides[key], dict):
            raise ConfigError(
                f"{where}.{key} must be a mapping, not {show(overrides[key])}"
            )
        inner = config.get(key) or {}
        merged[key] = _overridden(inner, overrides[key], f"{where}.{key}")
    return merged


@cache
def _transformers_view(config: str) -> Json:
    """With the values that it leaves to defaults. Empty for a type that is unknown."""
    answer = subprocess.run(
        [sys.executable, "-P", "-c", _ASK_TRANSFORMERS],
        input=config,
        capture_output=True,
        text=True,
    )
    return dict(json.loads(answer.stdout)) if answer.returncode == 0 else {}


def architectures(config: Json) -> list[str]:
    return [*(config.get("architectures") or []), config.get("model_type", "")]


def vocabulary_size(config: Json) -> int:
    """The number of logits, or 0 if the config does not say."""
    return int(config.get("padded_vocab_size") or config.get("vocab_size") or 0)


def context_length(config: Json) -> int:
    """0 if the config does not say."""
    lengths = [int(config[key]) for key in _CONTEXT_KEYS if config.get(key)]
    return min(lengths, default=0)


def longest_context(config: Json) -> int:
    """The most that vLLM will start with, or 0 if there is no such limit."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    factor = 1
    is_scaled = rope.get("rope_type", rope.get("type")) in _SCALED_ROPES
    if not is_scaled and "gemma3" not in config.get("model_type", ""):
        factor = rope.get("factor") or 1
    longest = max(context_length(config), config.get("model_max_length") or 0)
    return int(longest * factor)
