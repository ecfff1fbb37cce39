"""The shapes of llama.cpp's replies, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from drystream.core.messages import Json
from drystream.gateway.dialects.common.shapes import Noted, Timings, Traced, Warned


class TokenProbability(BaseModel):
    """It has `prob` and `top_probs` instead under `post_sampling_probs`."""

    id: int
    token: str
    bytes: list[int]
    logprob: float = 0
    top_logprobs: list["TokenProbability"] = []
    prob: float = 0
    top_probs: list["TokenProbability"] = []


class LlamaCompletion(Noted, Traced):
    """In a stream, only the last event has the members from `model` on."""

    index: int
    content: str
    tokens: list[int]
    stop: bool
    id_slot: int
    tokens_predicted: int
    tokens_evaluated: int
    completion_probabilities: list[TokenProbability] = []
    model: str = ""
    generation_settings: Json = {}
    prompt: str = ""
    has_new_line: bool = False
    truncated: bool = False
    stop_type: Literal["eos", "word", "limit"] = "eos"
    stopping_word: str = ""
    tokens_cached: int = 0
    timings: Timings | None = None


class TokenPiece(BaseModel):
    id: int
    piece: str | list[int]


class Tokenized(Warned):
    tokens: list[int | TokenPiece]
    count: int


class Detokenized(Warned):
    content: str
    prompt: str = Field(description="The same text, under vLLM's name.")


class RenderedChat(Warned):
    prompt: str


class Health(BaseModel):
    status: Literal["ok"]
    model: str = Field("", description="The model's state.")
    models: dict[str, str] = {}


class GenerationDefaults(BaseModel):
    params: Json = Field(description="The defaults of a request's fields.")
    n_ctx: int


class Props(BaseModel):
    """It has further members, which tell how the model was loaded."""

    model_config = ConfigDict(extra="allow")

    default_generation_settings: GenerationDefaults
    total_slots: int
    model_alias: str
    model_path: str
    n_vocab: int
    chat_template: str | None
    family: str | None
    config_error: str | None
