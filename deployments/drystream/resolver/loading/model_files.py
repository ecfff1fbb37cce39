"""The small files that describe a model. No weights are fetched here."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from drystream.config import EngineConfig, ModelConfig
from drystream.config.settings import AdapterConfig
from drystream.core.hub import fetch, is_folder, read_json
from drystream.core.messages import Json
from drystream.core.object_storage.prefix import Prefix, is_url
from drystream.core.tokenizer_files import (
    TOKENIZER_FILES,
    fetch_tokenizer,
    read_tokenizer,
    read_tokenizer_config,
)
from drystream.errors import ConfigError, show
from drystream.families import shipped_template
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.loading.kinds import SENTENCE_FILES, SentenceSettings
from drystream.resolver.loading.text_config import architectures, read_text_config

Engine = TypeVar("Engine", bound=EngineConfig)

_PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]
_FILES = [
    "config.json",
    "params.json",
    "generation_config.json",
    *TOKENIZER_FILES,
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    *_PROCESSOR_FILES,
    *SENTENCE_FILES,
]

# The keys of a generation config that are read, and our names for them.
GENERATION_KEYS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
    "presence_penalty": "presence_penalty",
    "max_new_tokens": "max_tokens",
}


def pin(config: Engine) -> Engine:
    """The same settings with absolute folders, fixed revisions and the template's text.

    With these, all replicas agree on what they serve.
    """
    pinned: Json = {}
    for key, revision_key in (
        ("model", "revision"),
        ("tokenizer", "tokenizer_revision"),
    ):
        name = getattr(config, key)
        revision = getattr(config, revision_key)
        if name is None:
            if revision and revision != config.revision:
                raise ConfigError(f"{revision_key} {show(revision)} needs a {key}")
            if revision:
                pinned[revision_key] = None
        elif is_url(name):
            prefix = Prefix(key, name)
            pinned[key] = prefix.url
            pinned[revision_key] = prefix.revision(expected=revision)
        elif is_folder(name):
            pinned[key] = str(_folder(key, name, revision))
        else:
            pinned[revision_key] = _folder(key, name, revision).name
    if config.chat_template_file:
        pinned["chat_template_text"] = _read_template_file(config.chat_template_file)
        pinned["chat_template_file"] = None
    if isinstance(config, ModelConfig) and config.adapters:
        pinned["adapters"] = {
            name: _with_absolute_folder(adapter)
            for name, adapter in config.adapters.items()
        }
    return config.model_copy(update=pinned)


def _with_absolute_folder(adapter: AdapterConfig) -> AdapterConfig:
    """Its commit is a live setting, which the resolver pins."""
    if not is_folder(adapter.path):
        return adapter
    folder = Path(adapter.path).expanduser().absolute()
    return adapter.model_copy(update={"path": str(folder)})


def _read_template_file(name: str) -> str:
    # Path.expanduser raises for an unknown user.
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111
    where = f"chat_template_file {path}"
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{where}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{where}: not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise ConfigError(f"{where}: the file is empty")
    # Only the text travels on, so later errors could not name the file.
    try:
        ChatTemplate(text, tool_source="", named_tokens={})
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    return text


def _folder(setting: str, name: str, revision: str | None) -> Path:
    return fetch(setting, name, revision, _FILES)


@dataclass(frozen=True)
class ModelFiles:
    tokenizer: Json
    tokenizer_config: Json
    model_config: Json
    generation_config: Json
    chat_template: str
    tool_template: str
    """Some models, such as Hermes, have a second template for chats with tools."""
    sentences: SentenceSettings
    has_processor: bool
    has_mistral_config: bool

    @classmethod
    def load(cls, config: EngineConfig) -> "ModelFiles":
        model_folder = _folder("model", config.model, config.revision)
        tokenizer_folder = model_folder
        if config.tokenizer:
            tokenizer_folder = _folder("tokenizer", *config.tokenizer_source)
        vocabulary_folder = fetch_tokenizer(*config.tokenizer_source).path
        tokenizer_config = read_tokenizer_config(vocabulary_folder)
        published = read_json(model_folder / "config.json")
        # Some of Mistral's models have only its own kind of config.
        published = published or read_json(model_folder / "params.json")
        overrides = config.engine_args.get("hf_overrides", {})
        model_config = read_text_config(published, overrides)
        chat_template, tool_template = _templates(
            config, tokenizer_folder, tokenizer_config
        )
        return cls(
            tokenizer=read_tokenizer(vocabulary_folder),
            tokenizer_config=tokenizer_config,
            model_config=model_config,
            generation_config=read_json(model_folder / "generation_config.json"),
            chat_template=chat_template
            or shipped_template(architectures(model_config)),
            tool_template=tool_template,
            sentences=SentenceSettings.read(model_folder),
            has_processor=any((model_folder / x).exists() for x in _PROCESSOR_FILES),
            has_mistral_config=(model_folder / "params.json").exists(),
        )

    @property
    def declared_end_tokens(self) -> list[int]:
        from_model = self.model_config.get("eos_token_id")
        declared = self.generation_config.get("eos_token_id", from_model)
        if isinstance(declared, int):
            return [declared]
        return list(declared or [])

    @property
    def sampling_defaults(self) -> Json:
        defaults = {key: self.generation_config.get(key) for key in GENERATION_KEYS}
        defaults["max_tokens"] = defaults.pop("max_new_tokens")
        return defaults


def _templates(
    config: EngineConfig, folder: Path, tokenizer_config: Json
) -> tuple[str, str]:
    """The chat template, and the one for tools if there is one.

    A template in the settings replaces both.
    """
    if config.chat_template_file:
        return _read_template_file(config.chat_template_file), ""
    if config.chat_template_text:
        return config.chat_template_text, ""
    chat_template = _chat_template(
        folder, tokenizer_config, "chat_template.jinja", "default"
    )
    tool_template = _chat_template(
        folder, tokenizer_config, "additional_chat_templates/tool_use.jinja", "tool_use"
    )
    return chat_template, tool_template


def _chat_template(folder: Path, tokenizer_config: Json, file: str, name: str) -> str:
    if (folder / file).exists():
        return (folder / file).read_text(encoding="utf-8-sig")
    settings = read_json(folder / "chat_template.json") | tokenizer_config
    templates = settings.get("chat_template") or []
    if isinstance(templates, str):
        return templates if name == "default" else ""
    matching = (entry["template"] for entry in templates if entry["name"] == name)
    return next(matching, "")
