"""The shapes of Anthropic's replies, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel

from drystream.core.messages import Json
from drystream.gateway.dialects.common.shapes import Noted, Traced, Warned


class ReplyText(BaseModel):
    type: Literal["text"]
    text: str


class ReplyThinking(BaseModel):
    type: Literal["thinking"]
    thinking: str
    signature: str


class ReplyToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


_Block = ReplyText | ReplyThinking | ReplyToolUse


class MessageUsage(BaseModel):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    output_tokens_details: dict[Literal["thinking_tokens"], int]


class MessageReply(Noted, Traced):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[_Block]
    stop_reason: str | None
    stop_sequence: str | None
    usage: MessageUsage


class MessageEvent(Noted, Traced):
    """Its type, such as `content_block_delta`, decides which members it has."""

    type: str
    message: MessageReply | None = None
    index: int = 0
    content_block: _Block | None = None
    delta: dict[str, str | None] = {}
    usage: MessageUsage | None = None


class TokenCount(Warned):
    input_tokens: int
