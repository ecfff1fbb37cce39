"""The shapes of the Responses API's replies, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel

from drystream.core.messages import Json
from drystream.gateway.dialects.common.shapes import Noted, Traced


class OutputPart(BaseModel):
    type: Literal["output_text", "reasoning_text"]
    text: str
    annotations: list[Json] = []
    logprobs: list[Json] = []


class ResponseItem(BaseModel):
    """Its type decides which members it has."""

    id: str
    type: Literal["message", "reasoning", "function_call", "custom_tool_call"]
    status: Literal["in_progress", "completed", "incomplete"]
    role: Literal["assistant"] = "assistant"
    content: list[OutputPart] = []
    summary: list[Json] = []
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: str = ""
    input: str = ""


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[Literal["cached_tokens", "cache_write_tokens"], int]
    output_tokens: int
    output_tokens_details: dict[Literal["reasoning_tokens"], int]
    total_tokens: int


class ResponseReply(Noted, Traced):
    id: str
    object: Literal["response"]
    created_at: int
    completed_at: int | None
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    error: dict[Literal["code", "message"], str] | None
    incomplete_details: dict[Literal["reason"], str] | None
    model: str
    output: list[ResponseItem]
    usage: ResponseUsage | None
    instructions: str | None
    max_output_tokens: int | None
    metadata: Json | None
    parallel_tool_calls: bool
    previous_response_id: None
    reasoning: dict[Literal["effort", "summary"], str | None]
    store: bool
    temperature: float
    text: Json
    tool_choice: str | Json
    tools: list[Json]
    top_p: float
    truncation: Literal["disabled"]


class ResponseEvent(Noted):
    """Its type, such as `response.output_text.delta`, decides which members it has."""

    type: str
    sequence_number: int
    response: ResponseReply | None = None
    output_index: int = 0
    item: ResponseItem | None = None
    item_id: str = ""
    content_index: int = 0
    part: OutputPart | None = None
    delta: str = ""
    text: str = ""
    arguments: str = ""
    input: str = ""
    logprobs: list[Json] = []
