"""The parts that the dialects' replies share, for the OpenAPI document.

The writers build plain dicts, which is faster. A test holds them to these shapes.
"""

from typing import Literal

from pydantic import BaseModel, Field


class Warned(BaseModel):
    warnings: list[str] = Field([], description="Absent if there are none.")


class Noted(Warned):
    dry_scope: Literal["all", "reply"] = Field("all", description="Only with DRY on.")


class PenalisedRepeat(BaseModel):
    id: int
    token: str
    penalty: float
    match_length: int
    quoted_length: int
    position: int
    repeat: str


class TraceEntry(BaseModel):
    position: int
    id: int
    part: Literal["answer", "reasoning"] | None
    text_offset: int | None
    text_length: int | None
    candidates: list[PenalisedRepeat]


class Traced(BaseModel):
    dry_trace: list[TraceEntry] = Field([], description="Only if it was asked for.")


class Timings(BaseModel):
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float


class ErrorDetails(BaseModel):
    message: str
    type: str
    param: str | None = Field(None, description="The field, on OpenAI's routes.")
    code: int | str | None = None
    n_prompt_tokens: int = Field(0, description="If llama.cpp's prompt is too long.")
    n_ctx: int = 0


class ErrorReply(BaseModel):
    type: Literal["error"] = Field("error", description="On Anthropic's routes.")
    error: ErrorDetails
