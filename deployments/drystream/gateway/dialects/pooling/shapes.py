"""The replies of these routes, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel

from drystream.gateway.dialects.common.shapes import Warned


class InputUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class _Pooled(Warned):
    model: str
    usage: InputUsage


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class EmbeddingList(_Pooled):
    object: Literal["list"]
    data: list[Embedding]


class RankedDocument(BaseModel):
    index: int
    relevance_score: float
    document: dict[Literal["text"], str] = {}


class Ranking(_Pooled):
    id: str
    results: list[RankedDocument]
