"""What is fixed about a model for as long as it is served."""

import hashlib

from drystream.config import EngineConfig
from drystream.core.messages import ModelCard, ModelKind, TokenTable, Vision
from drystream.core.tokenizer_files import named_tokens
from drystream.errors import ConfigError
from drystream.families import Checkpoint, find_markers
from drystream.resolver.chat.encoder import ChatEncoder
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.loading.kinds import kind_of
from drystream.resolver.loading.model_files import ModelFiles
from drystream.resolver.loading.text_config import (
    architectures,
    context_length,
    vocabulary_size,
)
from drystream.resolver.loading.vision import (
    is_vision_model,
    obstacle_to_images,
    wants_images,
)
from drystream.resolver.settings.breakers import Breakers
from drystream.resolver.tokenizer.vocabulary import Vocabulary


class ModelFacts:
    def __init__(self, config: EngineConfig) -> None:
        files = ModelFiles.load(config)
        self.config = config
        vocabulary = Vocabulary(files.tokenizer)
        self.vocabulary = vocabulary
        self.named_tokens = named_tokens(files.tokenizer_config)
        self.sampling_defaults = files.sampling_defaults
        self.model_config = files.model_config
        self.sentences = files.sentences
        self.kind = kind_of(
            config, files.model_config, files.sentences, bool(files.generation_config)
        )
        self.context = config.ctx_size or _own_context(files, self.kind)
        # Either may be the larger: embeddings are padded, and tokenizers gain tokens.
        logits = vocabulary_size(files.model_config)
        self.vocabulary_size = logits or len(vocabulary.pieces)

        self.begin_token = vocabulary.id_of(self.named_tokens.get("bos_token", ""))
        self.always_begins = bool(files.tokenizer_config.get("add_bos_token"))
        end_tokens = set()
        named_end = vocabulary.id_of(self.named_tokens.get("eos_token", ""))
        for token in [*files.declared_end_tokens, named_end]:
            if token is not None and token < self.vocabulary_size:
                end_tokens.add(token)
        self.end_tokens = sorted(end_tokens)

        template = ChatTemplate(
            files.chat_template, files.tool_template, self.named_tokens
        )
        checkpoint = Checkpoint(
            template=template.sources_and_sample,
            id_of=vocabulary.id_of,
            added_tokens=[token["content"] for token in vocabulary.added],
            architectures=architectures(files.model_config),
            response_template=files.tokenizer_config.get("response_template"),
        )
        self.markers = find_markers(config.family, checkpoint)
        self.boundaries = {
            has_tools: self.markers.boundaries(vocabulary.encode_bare, has_tools)
            for has_tools in (False, True)
        }
        controls = {*self.markers.roles, *self.end_tokens}
        self.chat_encoder = ChatEncoder(
            vocabulary, template, controls, self.markers.echoed_ids
        )
        # The encoder's copy has been probed already, so no request waits for that.
        self.template = self.chat_encoder.template
        self.special_ids = {
            token["content"]: token["id"]
            for token in vocabulary.added
            if token["special"]
        }
        self.breakers = Breakers(vocabulary)
        # A folder can get another tokenizer under the same name, so the ID is a hash.
        table = (
            self.vocabulary_size,
            vocabulary.pieces,
            sorted(vocabulary.special),
            self.markers,
        )
        self.table_id = hashlib.sha256(repr(table).encode()).hexdigest()

        self.vision: Vision | None = None
        self.obstacle_to_images = ""
        generates = self.kind == "generation"
        if generates and is_vision_model(files) and wants_images(config):
            placeholder = self.chat_encoder.image_placeholder()
            self.obstacle_to_images = obstacle_to_images(config, files, placeholder)
            if not self.obstacle_to_images:
                self.vision = Vision(
                    config.identity, self.table_id, placeholder, self.context
                )

    def card(self) -> ModelCard:
        """It raises if the model cannot be served.

        `check` needs only a tokenizer, but a server needs more.
        """
        if not self.model_config:
            raise ConfigError(f"model {self.config.model} has no config.json")
        if not self.context:
            raise ConfigError(
                f"the config.json of {self.config.model} gives no context length; "
                "set ctx_size"
            )
        if not vocabulary_size(self.model_config):
            raise ConfigError(
                f"the config.json of {self.config.model} gives no vocab_size; "
                "set engine_args.hf_overrides.vocab_size to the number of its logits"
            )
        return ModelCard(
            self.context, self.vocabulary_size, self.kind, bool(self.vision)
        )

    def token_table(self) -> TokenTable:
        pieces = self.vocabulary.pieces
        return TokenTable(
            id=self.table_id,
            pieces=pieces + [b""] * (self.vocabulary_size - len(pieces)),
            special=self.vocabulary.special,
            markers=self.markers,
        )


def _own_context(files: ModelFiles, kind: ModelKind) -> int:
    context = context_length(files.model_config)
    if kind == "generation":
        return context
    if files.model_config.get("model_type", "").endswith(("roberta", "camembert")):
        # Their positions start after the padding's. One too many kills the engine.
        context -= files.model_config.get("pad_token_id", 1) + 1
    trained = files.sentences.longest or files.tokenizer_config.get("model_max_length")
    return int(min(context, trained or context))
