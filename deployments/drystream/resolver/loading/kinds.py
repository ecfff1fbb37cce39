"""Whether a model generates, embeds or reranks, by the signs that vLLM goes by."""

from pathlib import Path
from typing import NamedTuple

from drystream.config import EngineConfig
from drystream.core.hub import read_json
from drystream.core.messages import Json, ModelKind
from drystream.errors import ConfigError

SENTENCE_FILES = [
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
]
_GENERATING = ("ChatModel", "LMHeadModel", "ChatGLMModel")
_LABELS_BY_DEFAULT = 2


class SentenceSettings(NamedTuple):
    """What sentence-transformers has saved with a model."""

    has_pooling: bool
    is_cross_encoder: bool
    longest: int
    lowercases: bool
    prefix: str
    """The default prompt, which goes before each text."""

    @classmethod
    def read(cls, folder: Path) -> "SentenceSettings":
        modules, encoder_file, general_file = (folder / x for x in SENTENCE_FILES)
        encoder = read_json(encoder_file)
        general = read_json(general_file)
        prompts = general.get("prompts") or {}
        return cls(
            has_pooling=modules.exists() and b'Pooling"' in modules.read_bytes(),
            is_cross_encoder=general.get("model_type") == "CrossEncoder",
            longest=encoder.get("max_seq_length") or 0,
            lowercases=bool(encoder.get("do_lower_case")),
            prefix=prompts.get(general.get("default_prompt_name"), ""),
        )


def kind_of(
    config: EngineConfig,
    model_config: Json,
    sentences: SentenceSettings,
    has_generation_config: bool,
) -> ModelKind:
    architecture = (model_config.get("architectures") or [""])[0]
    conversion = config.engine_args.get("convert")
    if config.engine_args.get("runner") == "generate":
        return "generation"
    if conversion == "embed":
        return "embedding"
    if sentences.has_pooling:
        return "rerank" if sentences.is_cross_encoder else "embedding"
    if conversion == "classify" or architecture.endswith("ForSequenceClassification"):
        _require_one_score(model_config)
        return "rerank"
    if config.pools:
        return "embedding"
    if has_generation_config or architecture.endswith(_GENERATING):
        return "generation"
    return "embedding" if architecture.endswith("Model") else "generation"


def _require_one_score(model_config: Json) -> None:
    if "classifier_from_token" in model_config:  # vLLM makes one score of them
        return
    named = len(model_config.get("id2label") or {})
    labels = model_config.get("num_labels") or named or _LABELS_BY_DEFAULT
    if labels != 1:
        raise ConfigError(
            f"the model is a classifier with {labels} labels, "
            "but only a reranker, which has one, can be served"
        )
