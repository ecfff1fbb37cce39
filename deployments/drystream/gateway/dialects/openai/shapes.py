"""The shapes of OpenAI's replies, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel, Field

from drystream.core.messages import ModelKind
from drystream.gateway.dialects.common.shapes import Noted, Timings, Traced


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[Literal["cached_tokens"], int]
    completion_tokens_details: dict[Literal["reasoning_tokens"], int]


class PromptLogprob(BaseModel):
    logprob: float
    rank: int
    decoded_token: str


_PromptLogprobs = list[dict[str, PromptLogprob] | None]
"""For each token of a prompt, by token ID."""


class _Reply(Noted):
    id: str
    created: int
    model: str
    system_fingerprint: str
    usage: Usage | None = None
    timings: Timings | None = None


class _Choice(Traced):
    index: int
    finish_reason: Literal["stop", "length", "tool_calls", "function_call"] | None
    stop_reason: str | int | None = None


class ReplyFunction(BaseModel):
    name: str = ""
    arguments: str


class ReplyCall(BaseModel):
    """In a stream it has an index, and only its first piece has an ID and a name."""

    index: int = 0
    id: str = ""
    type: Literal["function", "custom"] = "function"
    function: ReplyFunction | None = None
    custom: dict[Literal["name", "input"], str] = {}


class ReplyMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None = None
    reasoning: str = ""
    reasoning_content: str = Field("", description="The same text as reasoning.")
    tool_calls: list[ReplyCall] = []
    function_call: ReplyFunction | None = None


class ChatLogprob(BaseModel):
    token: str
    bytes: list[int]
    logprob: float
    top_logprobs: list["ChatLogprob"] = []


class _ChatChoice(_Choice):
    logprobs: dict[Literal["content"], list[ChatLogprob]] | None


class ChatChoice(_ChatChoice):
    message: ReplyMessage


class ChatChunkChoice(_ChatChoice):
    delta: ReplyMessage


class ChatCompletion(_Reply):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    prompt_logprobs: _PromptLogprobs = []


class ChatCompletionChunk(_Reply):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]


class TextLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(_Choice):
    text: str
    logprobs: TextLogprobs | None
    prompt_logprobs: _PromptLogprobs = []


class TextCompletion(_Reply):
    object: Literal["text_completion"]
    choices: list[TextChoice]


class ModelMeta(BaseModel):
    n_ctx: int
    n_vocab: int
    kind: ModelKind
    vision: bool


class ListedModel(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int = 0
    meta: ModelMeta | None = None
    root: str = Field("", description="The model's name on the hub, or its path.")
    alias_of: str = Field("", description="The first name of a model with several.")
    parent: str = ""


class ModelList(BaseModel):
    object: Literal["list"]
    data: list[ListedModel]
