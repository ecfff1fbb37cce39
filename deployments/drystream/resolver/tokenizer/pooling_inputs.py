"""The inputs of an embedding model or a reranker, as sentence-transformers has them."""

from array import array
from collections.abc import Callable, Iterator
from functools import partial

from drystream.config import LiveConfig
from drystream.core.messages import PoolingInput, PoolingRequest
from drystream.errors import refuse
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.tokenizer.prompts import check_ids
from drystream.resolver.tokenizer.vocabulary import FramePiece

Texts = list["array[int]"]
"""The tokens of one text, or of a query and a document."""


class InputEncoder:
    """Encodes one request's inputs."""

    def __init__(
        self, facts: ModelFacts, config: LiveConfig, request: PoolingRequest
    ) -> None:
        self._facts = facts
        self._config = config
        self._request = request
        self._limit = min(config.max_prompt_tokens or facts.context, facts.context)
        if request.truncation and request.truncation > 0:
            self._limit = min(request.truncation, self._limit)
        self._join: Callable[[Texts], PoolingInput]
        if request.query is not None and facts.template.takes_pairs:
            self._join = self._in_template
        elif request.query is not None:
            self._join = partial(self._in_frame, facts.vocabulary.frame(is_pair=True))
        elif request.add_special_tokens:
            self._join = partial(self._in_frame, facts.vocabulary.frame())
        else:
            self._join = _as_it_is

    def inputs(self) -> Iterator[PoolingInput]:
        request = self._request
        self._config.enforce("max_inputs", request.source_field, len(request.inputs))
        queries = []
        if request.query is not None:
            queries = [self._encode(request.query, request.most_query_tokens)]
        total = 0
        for index, sent in enumerate(request.inputs):
            field = f"{request.source_field}[{index}]"
            if isinstance(sent, str):
                texts = [*queries, self._encode(sent, request.most_document_tokens)]
                fitted = self._fitted(field, texts, self._join)
            else:
                check_ids(self._facts, field, sent and (min(sent), max(sent)))
                fitted = self._fitted(field, [array("i", sent)], _as_it_is)
            total += len(fitted.tokens)
            self._config.enforce("max_total_input_tokens", request.source_field, total)
            yield fitted

    def _encode(self, text: str, most_tokens: int | None) -> "array[int]":
        sentences = self._facts.sentences
        if self._request.query is None:
            text = sentences.prefix + text
        if sentences.lowercases:
            text = text.lower()
        request = self._request
        most_read = 2 * self._limit
        encode = self._facts.vocabulary.encode_long
        # A query is joined with each document, so no more of it is kept than can count.
        if request.truncation and request.keeps_end:
            return encode(text, False)[:most_tokens][-most_read:]
        return encode(text, False, most_read)[:most_tokens][:most_read]

    def _fitted(
        self, field: str, texts: Texts, join: Callable[[Texts], PoolingInput]
    ) -> PoolingInput:
        joined = join(texts)
        room = sum(map(len, texts))
        while (excess := len(joined.tokens) - self._limit) > 0:
            if self._request.truncation is None:
                raise refuse(field, self._too_long(len(joined.tokens)))
            room -= excess
            if room < len(texts):
                raise refuse(field, f"{self._limit} tokens leave no room for its text")
            joined = join(self._cut(texts, room))
        if not joined.tokens:
            raise refuse(field, "it is empty")
        return joined

    def _too_long(self, count: int) -> str:
        length = f"at least {count}" if count >= 2 * self._limit else count
        with_query = "" if self._request.query is None else "with the query, "
        return (
            f"{with_query}it is {length} tokens long, but the limit is {self._limit}; "
            "send truncate_prompt_tokens: -1 to have it cut"
        )

    def _cut(self, texts: Texts, room: int) -> Texts:
        """The longer text of a pair is cut first."""
        lengths = [room]
        if len(texts) == 2:
            first, second = map(len, texts)
            shorter = min(first, second, room // 2)
            lengths = [shorter, room - shorter]
            if first > second:
                lengths.reverse()
        if self._request.keeps_end:
            return [text[-length:] for text, length in zip(texts, lengths, strict=True)]
        return [text[:length] for text, length in zip(texts, lengths, strict=True)]

    def _in_frame(self, frame: list[FramePiece], texts: Texts) -> PoolingInput:
        tokens = array("i")
        types = bytearray()
        for piece in frame:
            part = [piece.token] if piece.text is None else texts[piece.text]
            tokens.extend(part)
            types += bytes([piece.token_type]) * len(part)
        has_types = self._facts.model_config.get("type_vocab_size", 0) > 1
        return PoolingInput(tokens, bytes(types) if has_types and any(types) else b"")

    def _in_template(self, texts: Texts) -> PoolingInput:
        vocabulary = self._facts.vocabulary
        spelt = [vocabulary.spell(text.tolist()) for text in texts]
        if vocabulary.adds_dummy_prefix:
            spelt = [text.removeprefix(b" ") for text in spelt]
        query, document = (text.decode(errors="ignore") for text in spelt)
        return PoolingInput(self._facts.chat_encoder.encode_pair(query, document))


def _as_it_is(texts: Texts) -> PoolingInput:
    return PoolingInput(texts[0])
