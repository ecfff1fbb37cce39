"""Whether a model is to see images."""

from drystream.config import EngineConfig
from drystream.resolver.loading.model_files import ModelFiles

_ENCODER_KEYS = ("vision_config", "vision_encoder")


def is_vision_model(files: ModelFiles) -> bool:
    return any(files.model_config.get(key) for key in _ENCODER_KEYS)


def wants_images(config: EngineConfig) -> bool:
    """vLLM has two ways of its own to turn them off."""
    arguments = config.engine_args
    limits = arguments.get("limit_mm_per_prompt")
    allows_none = isinstance(limits, dict) and limits.get("image") == 0
    return config.images and not (arguments.get("language_model_only") or allows_none)


def obstacle_to_images(
    config: EngineConfig, files: ModelFiles, placeholder: tuple[int, ...]
) -> str:
    """Why a vision model cannot be shown any. Empty if it can."""
    if files.has_mistral_config and config.engine_args.get("config_format") != "hf":
        # There, Mistral's own template has to write all of an image's tokens.
        return (
            "vLLM would load it in Mistral's format. Set config_format, load_format "
            "and tokenizer_mode in engine_args to hf"
        )
    if not files.has_processor:
        return "it has no preprocessor_config.json"
    if not placeholder:
        return "its chat template writes no special token for an image"
    return ""
