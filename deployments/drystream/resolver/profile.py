"""What is fixed about a model for as long as it is served."""

from drystream.config import EngineConfig
from drystream.errors import ConfigError
from drystream.families import find_markers
from drystream.messages import TokenTable
from drystream.resolver.breakers import Breakers
from drystream.resolver.chat_encoder import ChatEncoder
from drystream.resolver.files import ModelFiles
from drystream.resolver.template import ChatTemplate
from drystream.resolver.vocabulary import Vocabulary


class Profile:
    def __init__(self, config: EngineConfig) -> None:
        files = ModelFiles.load(config)
        self.config = config
        self.vocabulary = vocabulary = Vocabulary(files.tokenizer)
        self.named_tokens = files.named_tokens
        self.sampling_defaults = files.sampling_defaults
        self.has_model_config = bool(files.model_config)
        self.trained_context = files.context_length
        self.context: int = config.ctx_size or files.context_length
        # Either may be the larger: embeddings are padded, and tokenizers gain tokens.
        self.vocabulary_size: int = files.model_config.get("vocab_size", len(vocabulary.pieces))

        self.begin_token = vocabulary.id_of(self.named_tokens.get("bos_token", ""))
        self.always_begins = bool(files.tokenizer_config.get("add_bos_token"))
        end_tokens = [*files.declared_end_tokens, vocabulary.id_of(self.named_tokens.get("eos_token", ""))]
        self.end_tokens = sorted({token for token in end_tokens if token is not None and token < self.vocabulary_size})

        self.template = ChatTemplate(files.chat_template, files.tool_template, self.named_tokens)
        self.markers = find_markers(config.family, self.template.all_sources, vocabulary.id_of)
        controls = {*self.markers.roles, *self.end_tokens}
        self.chat_encoder = ChatEncoder(vocabulary, self.template, controls, self.markers.echoed)
        self.special_ids = {token["content"]: token["id"] for token in vocabulary.added if token["special"]}
        self.breakers = Breakers(vocabulary)

    def require_servable(self) -> None:
        """`check` needs only a tokenizer, but a server needs a model."""
        if not self.has_model_config:
            raise ConfigError(f"model {self.config.model} has no config.json")
        if not self.context:
            raise ConfigError(f"the config.json of {self.config.model} gives no context length; set ctx_size")

    def token_table(self) -> TokenTable:
        pieces = self.vocabulary.pieces
        return TokenTable(
            model_identity=self.config.identity,
            pieces=pieces + [b""] * (self.vocabulary_size - len(pieces)),
            special=self.vocabulary.special,
            markers=self.markers.roles,
        )
