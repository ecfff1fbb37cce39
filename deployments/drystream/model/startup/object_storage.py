"""vLLM's arguments for a model or a tokenizer in a bucket.

Given the URL, vLLM would copy the small files to a folder of its own, where deleted
ones linger, and skip the weights of sentence-transformers' modules, without which
embeddings are wrong. So it gets our copy, and streams only the model's weights.
"""

from drystream.config import EngineConfig
from drystream.core.messages import Json
from drystream.core.object_storage.prefix import Prefix, is_url

_ALL_BUT_THE_WEIGHTS = [
    "*.json",
    "*.jinja",
    "*.model",
    "*.tiktoken",
    "*.txt",
    "*.py",
    "*/*",
]


def model_arguments(config: EngineConfig) -> Json:
    if not is_url(config.model):
        return {"model": config.model, "revision": config.revision}
    prefix = Prefix("model", config.model)
    return {
        "model": str(prefix.fetch(config.revision, _ALL_BUT_THE_WEIGHTS)),
        "model_weights": prefix.url,  # this also chooses the load_format
        "served_model_name": config.model,
    }


def tokenizer_arguments(config: EngineConfig) -> Json:
    if config.tokenizer and is_url(config.tokenizer):
        prefix = Prefix("tokenizer", config.tokenizer)
        folder = prefix.fetch(config.tokenizer_revision, _ALL_BUT_THE_WEIGHTS)
        return {"tokenizer": str(folder)}
    return {
        "tokenizer": config.tokenizer,
        "tokenizer_revision": config.tokenizer_revision,
    }


def check_weights(config: EngineConfig) -> None:
    """vLLM reads whatever the bucket holds, which other replicas may not have read."""
    if is_url(config.model):
        Prefix("model", config.model).revision(expected=config.revision)
