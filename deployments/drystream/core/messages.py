"""The typed values that cross between deployments.

They have no slots, because a dataclass with slots is several times slower to pickle.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drystream.core.sampling import Sampling
from drystream.families import Boundaries, Markers, ParserSettings

Json = dict[str, Any]
Prompt = list[str | int]
"""Text and token IDs, in order."""
ReasoningFormat = Literal["auto", "deepseek", "none"]
ModelKind = Literal["generation", "embedding", "rerank"]
Vectors = NDArray[np.float32]
"""A row for each input: its embedding, or its score."""
_LOGPROBS_IN_A_TRACE = 16
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
GRAMMAR_KEYWORD = "x-drystream-grammar"
"""In a schema, it holds a string to a `Grammar`."""


class Grammar(NamedTuple):
    syntax: Literal["gbnf", "lark", "regex"]
    text: str


class CycleLimit(NamedTuple):
    """A reply ends once it has this many copies in a row of a pattern of tokens."""

    copies: int
    shortest: int
    longest: int


class Truncation(NamedTuple):
    length: int
    """What a prompt is cut to; -1 is the longest that the server takes."""
    keeps_end: bool = True


class Lane(NamedTuple):
    """The choices of one lane keep the order in which they came."""

    priority: int = 0
    """Lower is sooner."""
    key: str = ""
    """The name of the key that sent them, if it has one."""


class Vision(NamedTuple):
    """resolver → gateway. How a model takes images."""

    model_identity: str
    table_id: str
    """With it, a gateway remembers nothing of a model that its folder had before."""
    placeholder: tuple[int, ...]
    """What its template writes for an image."""
    context: int


@dataclass(frozen=True)
class Image:
    digest: str
    """Of its file and its cache salt. Every cache knows it by this."""
    field: str
    """Where the client sent it."""
    placeholder: tuple[int, ...]
    tokens: Sequence[int] = ()
    """The engine reads these in place of the placeholder."""
    file: bytes = b""
    """The resolver does not get it, and a replica only if it asks."""


def added_tokens(images: Sequence[Image]) -> int:
    return sum(len(image.tokens) - len(image.placeholder) for image in images)


@dataclass(frozen=True)
class Chat:
    """A conversation in the shape that chat templates read."""

    messages: list[Json]
    """A content is a string, or a list of strings and images."""
    tools: list[Json] = field(default_factory=list)
    strict_schemas: dict[str, Json | None] = field(default_factory=dict)
    """The strict tools, each with its schema if that is not its parameters."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str | None = None
    excludes_tools: bool = False
    """The client has named the only tools that may be called."""
    parallel_tool_calls: bool = True
    template_kwargs: Json = field(default_factory=dict)
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    may_prefill: bool = False
    """It ends in the assistant's text, and the client did not say what to do then."""
    reasoning_format: ReasoningFormat | None = None
    reasoning_budget: int | None = None
    """The request's budget. It is here too because 0 changes the prompt."""
    hides_thoughts: bool = False
    add_special_tokens: bool = False
    """The tokenizer's own, such as a begin token, on top of the template's."""
    truncation: Truncation | None = None
    images: dict[str, Image] = field(default_factory=dict)
    """Inside the resolver every content is a string, and these go by their marks."""


@dataclass(frozen=True)
class Request:
    """gateway → resolver. What the client asked for, in no dialect, before defaults."""

    source: Chat | list[Prompt]
    sampling: Json = field(default_factory=dict)
    native_llama: bool = False
    temperature_last: bool | None = None
    middle_temperature: float | None = None
    """It replaces the temperature if the dynamic one runs."""
    add_special_tokens: bool = True
    """For raw prompts. A chat has a switch of its own."""
    truncation: Truncation | None = None
    """Also for raw prompts only."""
    prints_special_tokens: bool = False
    truncation_length: int = 0
    breakers: list[int | str] | None = None
    stops: list[str] | None = None
    stop_token_ids: list[int] = field(default_factory=list)
    keeps_stop: bool = False
    ignore_eos: bool = False
    bans_end_tokens: bool = False
    min_tokens: int = 0
    logit_bias: list[tuple[int | str, float]] = field(default_factory=list)
    banned_tokens: list[int] = field(default_factory=list)
    n: int = 1
    logprobs: int | None = None
    scores_prompt: bool = False
    """Each choice's `logprobs` begin with the prompt's."""
    prompt_logprobs: int | None = None
    """Each prompt is scored apart from its choices, with so many candidates."""
    post_sampling_probs: bool = False
    dry_trace: bool = False
    json_schema: Json | None = None
    grammar: Grammar | None = None
    format_field: str = "json_schema"
    """Where the client sent the schema or the grammar."""
    banned_strings: list[str] = field(default_factory=list)
    reasoning_budget: int | None = None
    cycle_limit: CycleLimit | None = None
    copies_settings: bool = False
    """The request sends back some `generation_settings`, server defaults included."""
    cache_salt: str | None = None
    """Only requests with the same salt share cached prefixes."""
    streamed: bool = False
    priority: int | None = None
    """As the client sent it. The gateway settles the `lane`."""
    lane: Lane = field(default_factory=Lane)

    @property
    def constrains_answer(self) -> bool:
        return self.json_schema is not None or self.grammar is not None

    @property
    def choices(self) -> int:
        return self.n * (1 if isinstance(self.source, Chat) else len(self.source))

    @property
    def has_tools(self) -> bool:
        return isinstance(self.source, Chat) and bool(self.source.tools)

    @property
    def has_tools_or_schema(self) -> bool:
        return self.has_tools or self.json_schema is not None

    @property
    def details_per_token(self) -> int:
        """A token's log-probabilities, and as many as take the memory of its trace."""
        logprobs = 0 if self.logprobs is None else 1 + self.logprobs
        return logprobs + _LOGPROBS_IN_A_TRACE * self.dry_trace


@dataclass(frozen=True)
class PoolingRequest:
    """gateway → resolver. Inputs to embed, or documents to score for a query."""

    inputs: Sequence[str | list[int]]
    source_field: str
    """Where the client sent them."""
    query: str | None = None
    truncation: int | None = None
    """The length that an input is cut to; -1 is the longest that the model takes."""
    keeps_end: bool = False
    most_query_tokens: int | None = None
    most_document_tokens: int | None = None
    add_special_tokens: bool = True
    dimensions: int | None = None
    use_activation: bool | None = None
    cache_salt: str | None = None
    priority: int | None = None
    lane: Lane = field(default_factory=Lane)

    @property
    def kind(self) -> ModelKind:
        return "embedding" if self.query is None else "rerank"


@dataclass(frozen=True)
class Constraint:
    """What the output has to match."""

    field: str
    """The request field to blame if the constraint cannot be enforced."""
    demands: bytes = b""
    """Pickled, for the process that writes the grammar."""
    lark: str = ""
    """That grammar, for the engine."""
    owner: str = ""
    """The same for all the choices of one request, which share a budget of time."""


class Adapter(NamedTuple):
    """One version of a LoRA adapter's weights.

    It is a hub name or a URL with a revision, or a folder and the time of its files.
    """

    path: str
    revision: str | None = None
    changed_at: int = 0


class ModelCard(NamedTuple):
    """What `/v1/models` tells of a model, even while none of its replicas runs."""

    n_ctx: int
    n_vocab: int
    kind: ModelKind = "generation"
    vision: bool = False


class ReplyScope(NamedTuple):
    start: int
    """Where the reply begins. A message that it continues is part of it."""
    boundaries: Boundaries


@dataclass(frozen=True)
class Job:
    """gateway → model. One sequence to generate, with every setting resolved."""

    model_identity: str
    prompt: "array[int]"
    """Each image is only its placeholder here, and so it is to the samplers."""
    sampling: Sampling
    llama_order: bool
    breaker_table: bytes
    end_tokens: list[int]
    min_tokens: int
    logit_bias: dict[int, float]
    logprobs: int | None
    constraint: Constraint | None
    prefix_keys: "array[int]"
    """Hashes of ever longer beginnings of the conversation, for the router."""
    reply_scope: ReplyScope | None = None
    """Set under `dry_scope: reply`."""
    dry_trace: bool = False
    scores_prompt: bool = False
    """The prompt's tokens get log-probabilities. Then `max_tokens` may be 0."""
    prompt_candidates: int = 0
    """How many of the best tokens get theirs too, at each position of the prompt."""
    is_truncated: bool = False
    adapter: Adapter | None = None
    cache_salt: str | None = None
    lane: Lane = field(default_factory=Lane)
    kept: "array[int]" = field(default_factory=lambda: array("i"))
    """The output of earlier engine requests, which this one continues as its own."""
    banned_next: tuple[int, ...] = ()
    """These may not come next. If nothing else can, the stream ends without a token."""
    images: Sequence[Image] = ()
    """One for each placeholder."""

    @property
    def prompt_tokens(self) -> int:
        """As many as the engine reads."""
        return len(self.prompt) + added_tokens(self.images)


@dataclass(frozen=True)
class ImageJob:
    """gateway → model. It asks for an image's `tokens`."""

    model_identity: str
    image: Image
    lane: Lane


class PoolingInput(NamedTuple):
    tokens: "array[int]"
    types: bytes = b""
    """Each token's type, for a model that tells a pair's texts apart by it."""


@dataclass(frozen=True)
class PoolingJob:
    """gateway → model. Inputs to embed or to score."""

    model_identity: str
    kind: ModelKind
    inputs: list[PoolingInput]
    dimensions: int | None
    use_activation: bool | None
    adapter: Adapter | None
    cache_salt: str | None
    lane: Lane


AnyJob = Job | ImageJob | PoolingJob


class PositionLogprobs(NamedTuple):
    """The log-probabilities at one position."""

    chosen: float
    top_tokens: Sequence[int] = ()
    top_values: Sequence[float] = ()
    token: int = 0
    """Set only in a prompt, where an image's tokens are not among the job's."""
    rank: int = 0
    """That token's place among all tokens, from 1."""


class Repeat(NamedTuple):
    """A candidate that DRY lowered."""

    token: int
    penalty: float
    match_length: int
    quoted_length: int
    position: int
    """Where it occurred before, counted over the prompt and the output together."""


class Chunk(NamedTuple):
    """model → gateway. The next tokens of a job.

    A stream's first chunk is empty, and says that the engine took the job.
    """

    tokens: list[int]
    last: bool = False
    cached_tokens: int = 0
    logprobs: list[PositionLogprobs] | None = None
    repeats: dict[int, list[Repeat]] | None = None
    """For a trace, by position in the reply, in order."""
    prompt_logprobs: list[PositionLogprobs] | None = None
    """One for each prompt token but the first, sent with the engine's first output."""
    seconds_queued: float = 0
    """How long the job waited in the engine for its first step."""
    is_paused: bool = False
    """The engine's request ends here, and another must go on.

    Its reader has fallen behind, or its images had left the engine's cache.
    """
    vectors: Vectors | None = None
    """The result of a `PoolingJob`."""

    @property
    def ends_request(self) -> bool:
        return self.last or self.is_paused


@dataclass(frozen=True)
class ThoughtBudget:
    tokens: int
    close_tokens: list[int]
    parser_settings: ParserSettings
    """These find the thought, even if the client gets the reply unsplit."""


@dataclass(frozen=True)
class LoopRules:
    parser_settings: ParserSettings | None
    """These find thoughts and calls, even if the client gets the reply unsplit."""
    close_tokens: list[int]
    """Empty if a thought cannot be closed."""
    asked_copies: int
    asked_calls: int
    """The user's largest count of anything, since each may take an equal call."""
    stuck_calls: list[tuple[str, Json]]
    """Each has got the same result again and again, in earlier turns."""


class ReplySchemas(NamedTuple):
    """What a finished reply has to fit. Each schema is in JSON."""

    field: str
    answer: str
    tools: dict[str, str]
    needs_call: bool
    parser_settings: ParserSettings | None


@dataclass(frozen=True)
class OutputRules:
    stops: list[str]
    end_tokens: dict[int, str | None]
    """Each token that ends the reply, with the stop string that it stands for."""
    parser_settings: ParserSettings | None = None
    drop_first_space: bool = False
    hides_thoughts: bool = False
    banned_phrases: list[bytes] = field(default_factory=list)
    """Case-folded, distinct and sorted."""
    schemas: ReplySchemas | None = None
    cycle_limit: CycleLimit | None = None
    keeps_stop: bool = False
    """The text ends with its stop string, and not before it."""
    printed_end_tokens: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Prepared:
    """resolver → gateway. One job for each choice of each prompt."""

    model_name: str
    jobs: list[Job]
    rules: OutputRules
    thought_budgets: list[ThoughtBudget | None]
    """One for each job, since one prompt of several may end inside a thought."""
    loop_rules: list[LoopRules | None]
    """Also one for each job. None under `on_loop: ignore`."""
    settings: Json
    """llama.cpp's `generation_settings`."""
    inert: dict[str, str]
    """The request's settings that have no effect, each with the reason."""
    table_id: str
    """The ID of the `TokenTable` that spells these jobs' tokens."""
    most_held_tokens: int | None = None
    """A choice ends at this length, since its log-probabilities fill the limit."""


@dataclass(frozen=True)
class TokenTable:
    """resolver → gateway, once for each vocabulary. It turns token IDs into output."""

    id: str
    pieces: list[bytes]
    special: frozenset[int]
    markers: Markers
