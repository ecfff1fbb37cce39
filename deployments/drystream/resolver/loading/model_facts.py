"""What is fixed about a model for as long as it is served."""

import hashlib

from drystream.config import EngineConfig
from drystream.core.messages import ModelCard, TokenTable
from drystream.core.tokenizer_files import named_tokens
from drystream.errors import ConfigError
from drystream.families import Checkpoint, find_markers
from drystream.resolver.chat.encoder import ChatEncoder
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.loading.model_files import ModelFiles
from drystream.resolver.loading.text_config import (
    architectures,
    context_length,
    vocabulary_size,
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
        self.context = config.ctx_size or context_length(files.model_config)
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
        return ModelCard(self.context, self.vocabulary_size)

    def token_table(self) -> TokenTable:
        pieces = self.vocabulary.pieces
        return TokenTable(
            id=self.table_id,
            pieces=pieces + [b""] * (self.vocabulary_size - len(pieces)),
            special=self.vocabulary.special,
            markers=self.markers,
        )
