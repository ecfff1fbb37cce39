"""The fields that every generating route takes, as real clients send them."""

import secrets
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from drystream.core.messages import (
    Chat,
    CycleLimit,
    Grammar,
    Json,
    Prompt,
    Request,
    Truncation,
)
from drystream.core.sampling import (
    LAST_PRIORITY,
    Count,
    CountOrAll,
    Integer,
    Positive,
    Priority,
    Sampling,
)
from drystream.errors import RequestError, refuse, show
from drystream.gateway.dialects.fields import foreign
from drystream.gateway.dialects.fields.base import Fields, Lack, declared_keys
from drystream.gateway.dialects.fields.dynatemp import DynatempBounds, place_dynatemp
from drystream.gateway.dialects.fields.forms import (
    Breakers,
    Gbnf,
    LogitBias,
    Phrases,
    Prompts,
    Stops,
    TokenBans,
    TokenIds,
)
from drystream.gateway.dialects.fields.output_format import (
    OutputFormat,
    StructuredOutputs,
    answer_format,
)
from drystream.gateway.dialects.fields.sampler_order import KoboldOrder, WebUiOrder
from drystream.gateway.dialects.fields.synonyms import (
    SYNONYMS,
    Synonyms,
    merge_synonyms,
    sent_values,
)
from drystream.gateway.dialects.fields.thinking import ThinkingFields
from drystream.gateway.dialects.fields.unread import ABOUT_MODEL, BodyFields
from drystream.gateway.output.warning import ReplyWarning, no_effect

# A body with all of these is a copy of a reply's `generation_settings`, since no
# client's own form has them all.
_COPIED_SETTINGS = {*Sampling.model_fields, "n_predict", "post_sampling_probs"}

_TIERS = ("auto", "default", "standard_only", "flex")

MOST_LOGPROBS = 100


class StreamOptions(Fields):
    harmless = {"include_obfuscation"}
    lacking = {"continuous_usage_stats": Lack((False,))}

    include_usage: bool = Field(False, description="Only OpenAI's streams omit it.")


class RepetitionDetection(Fields):
    """As in vLLM: the reply ends once a pattern of tokens has come min_count times."""

    max_pattern_size: Integer = Field(0, ge=0, le=4096, description="0 is off.")
    min_pattern_size: Count = 0
    min_count: Count = 0

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.min_pattern_size > self.max_pattern_size:
            raise ValueError(
                f"min_pattern_size is {self.min_pattern_size}, "
                f"which is over max_pattern_size, {self.max_pattern_size}"
            )
        if self.max_pattern_size and self.min_count < 2:
            raise ValueError(f"min_count must be at least 2, not {self.min_count}")
        return self

    @property
    def limit(self) -> CycleLimit | None:
        if not self.max_pattern_size:
            return None
        shortest = max(self.min_pattern_size, 1)
        return CycleLimit(self.min_count, shortest, self.max_pattern_size)


class GenerationFields(Sampling, DynatempBounds, ThinkingFields, BodyFields):
    """The sampling, DRY and stop fields. Each route adds its prompt or its messages."""

    harmless = foreign.HARMLESS
    lacking = foreign.LACKING
    synonyms: ClassVar[Synonyms] = SYNONYMS

    model: str | None = Field(None, description=ABOUT_MODEL)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Positive = 1
    do_sample: bool = Field(True, description="false is a temperature of 0.")
    sampler_priority: WebUiOrder = Field(
        [], description="text-generation-webui's order."
    )
    sampler_order: KoboldOrder = Field([], description="KoboldCpp's order.")
    temperature_last: bool | None = Field(
        None, description="Whether temperature runs after the filters or before them."
    )
    dry_sequence_breakers: Breakers = Field(
        None,
        description="Token IDs and texts. Absent takes the server's; [] means none.",
    )
    dry_trace: bool = Field(False, description="Returns what DRY did at each token.")
    stop: Stops = Field([], description="Absent takes the server's; [] means none.")
    stop_token_ids: TokenIds = Field(
        [], description="These add to the model's end tokens."
    )
    include_stop_str_in_output: bool = Field(
        False, description="The text keeps the stop string or token that ends it."
    )
    ignore_eos: bool = False
    ban_eos_token: bool = Field(False, description="Bans the model's end tokens.")
    min_tokens: Count = 0
    logit_bias: LogitBias = []
    custom_token_bans: TokenBans = Field([], description="Token IDs, with commas.")
    banned_strings: Phrases = Field(
        [],
        description="Phrases that the answer may not hold, in any case. "
        "These add to the server's.",
    )
    repetition_detection: RepetitionDetection = RepetitionDetection()
    json_schema: Json | None = None
    response_format: OutputFormat = OutputFormat()
    grammar: Gbnf = Field("", description="GBNF.")
    structured_outputs: StructuredOutputs = StructuredOutputs()
    add_special_tokens: bool | None = Field(
        None, description="Absent is true for a raw prompt, and false for a chat."
    )
    skip_special_tokens: bool = Field(True, description="false prints them.")
    truncate_prompt_tokens: Integer | None = Field(
        None, ge=-1, description="Cuts the prompt to this length; -1 is the longest."
    )
    truncation_side: Literal["left", "right"] = Field(
        "left", description="The side that is cut off."
    )
    truncation_length: CountOrAll = Field(
        0, description="Nothing is cut, so a longer prompt gets a warning."
    )
    cache_salt: str | None = Field(
        None,
        min_length=1,
        description="Only requests with the same salt share cached prefixes.",
    )
    cache_prompt: bool = Field(True, description="false shares no cached prefix.")
    priority: Priority | None = Field(
        None, description="Lower is sooner, but no sooner than the key's own."
    )
    service_tier: str = Field("auto", description="flex waits for all other work.")

    @field_validator("truncate_prompt_tokens")
    @classmethod
    def _leave_a_prompt(cls, length: int | None) -> int | None:
        if length == 0:
            raise ValueError("0 would leave no prompt; leave it out to cut nothing")
        return length

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        return _keys_under_every_name(cls)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        for field in body.keys() & foreign.REFUSED.keys() - declared_keys(cls):
            if body[field] not in foreign.REFUSED[field]:
                cause = f"{show(body[field])} is not supported; leave it out"
                raise refuse(field, cause)
        # SillyTavern sends both of these, even when its boxes for them are empty.
        if body.get("json_schema") == {} and "grammar" in body:
            del body["json_schema"]
        if isinstance(body.get("mirostat"), bool):  # TabbyAPI's switch for version 2
            body["mirostat"] = 2 if body["mirostat"] else body.get("mirostat_mode", 0)
        merge_synonyms(body, cls, cls.synonyms)
        place_dynatemp(body)
        return body

    def as_sent(self, field: str) -> list[str]:
        """The names under which the client sent one of our fields."""
        names = (field, *self.synonyms.get(field, ()))
        return [name for name, _ in sent_values(self.sent, names)]

    @contextmanager
    def naming_errors_as_sent(self) -> Iterator[None]:
        """The resolver knows only our names for the fields."""
        try:
            yield
        except RequestError as error:
            if error.field and (names := self.as_sent(error.field)):
                error.args = (names[0] + str(error).removeprefix(error.field),)
                error.field = names[0]
            raise

    def warnings(self, inert: dict[str, str]) -> list[ReplyWarning]:
        """The warnings about this request.

        `inert` comes from the resolver. It maps our name for each setting that had no
        effect to the reason.
        """
        if "temperature" in inert and not self.do_sample:
            inert = inert | {"do_sample": inert["temperature"]}
        inert = inert | dict(self._inert_dynatemp(self.overrides(), inert))
        warnings = []
        for field, reason in (inert | dict(self._inert_fields())).items():
            if names := self.as_sent(field):
                warnings.append(no_effect("inert", ", ".join(names), reason))
        return [*warnings, *self._route_warnings(), *self.key_warnings]

    def _inert_fields(self) -> Iterator[tuple[str, str]]:
        """The fields that another one overrules, each with the reason."""
        chosen = next(iter(self._orders), "")
        for field, order in self._orders.items():
            if order != self._orders[chosen]:
                yield field, f"{chosen} gives the order"
        if not self.do_sample and self.temperature not in (0, 1):
            yield "temperature", "do_sample is false"
        reach = self._from_bounds.get("dynatemp_range", self.dynatemp_range)
        if not self.do_sample and reach:
            for field in ("dynatemp_range", "dynatemp_low", "dynatemp_high"):
                yield field, "do_sample is false"
        if not self.truncate_prompt_tokens:
            yield "truncation_side", "truncate_prompt_tokens is not set"
        if self.service_tier not in _TIERS:
            yield "service_tier", "flex is the only tier beside the usual one"
        if self.service_tier == "flex":
            yield "priority", "service_tier is flex"
        if self._effort_is_overruled():
            yield "reasoning_effort", f"thinking is {'on' if self._thinks() else 'off'}"

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        """What the route itself had to change or leave out."""
        return ()

    @cached_property
    def _orders(self) -> dict[str, list[str]]:
        """The orders of the stages that were sent. The first one applies."""
        orders = {}
        if "samplers" in self.model_fields_set:
            orders["samplers"] = self.samplers
        if self.sampler_priority:
            orders["sampler_priority"] = self.sampler_priority
        if self.sampler_order:
            orders["sampler_order"] = self.sampler_order
        return orders

    @property
    def _truncation(self) -> Truncation | None:
        if not self.truncate_prompt_tokens:
            return None
        return Truncation(self.truncate_prompt_tokens, self.truncation_side == "left")

    def _sampling(self) -> Json:
        sampling = self._with_bounds(self.overrides())
        if self._orders:
            sampling["samplers"] = next(iter(self._orders.values()))
        if not self.do_sample:
            sampling |= {"temperature": 0.0, "dynatemp_range": 0.0}
        # Only llama.cpp runs adaptive-p at 0. TabbyAPI has no order, and 1 as off.
        is_zero = self.adaptive_target == 0 and "samplers" not in self._orders
        if is_zero or (self.adaptive_target == 1 and not self._orders):
            sampling["adaptive_target"] = -1.0
        return sampling

    def _formats(self) -> dict[str, OutputFormat]:
        """A route may have places of its own for a schema."""
        return {"response_format": self.response_format}

    def _answer_format(self) -> tuple[str, Json | Grammar | None]:
        gbnf = Grammar("gbnf", self.grammar) if self.grammar else None
        sent = {"grammar": gbnf, "json_schema": self.json_schema}
        for name, demand in self.structured_outputs.demands():
            sent[f"structured_outputs.{name}"] = demand
        return answer_format(sent, self._formats())

    def _request(self, source: Chat | list[Prompt], **dialect: Any) -> Request:
        format_field, demand = self._answer_format()
        request = Request(
            source=source,
            sampling=self._sampling(),
            temperature_last=self.temperature_last,
            middle_temperature=self._middle_temperature,
            breakers=self.dry_sequence_breakers,
            dry_trace=self.dry_trace,
            stops=self.stop if "stop" in self.model_fields_set else None,
            stop_token_ids=self.stop_token_ids,
            keeps_stop=self.include_stop_str_in_output,
            ignore_eos=self.ignore_eos,
            bans_end_tokens=self.ban_eos_token,
            min_tokens=self.min_tokens,
            logit_bias=self.logit_bias,
            banned_tokens=self.custom_token_bans,
            banned_strings=self.banned_strings,
            reasoning_budget=self.reasoning_budget,
            cycle_limit=self.repetition_detection.limit,
            n=self.n,
            copies_settings=self.sent.keys() >= _COPIED_SETTINGS,
            json_schema=demand if isinstance(demand, dict) else None,
            grammar=demand if isinstance(demand, Grammar) else None,
            format_field=format_field,
            prints_special_tokens=not self.skip_special_tokens,
            truncation_length=self.truncation_length,
            cache_salt=self.cache_salt if self.cache_prompt else secrets.token_hex(),
            streamed=self.stream,
            priority=LAST_PRIORITY if self.service_tier == "flex" else self.priority,
        )
        return replace(request, **dialect)

    def to_request(self) -> Request:
        raise NotImplementedError


class PromptFields(GenerationFields):
    """For the routes that take a raw prompt."""

    synonyms = SYNONYMS | {"add_special_tokens": ("add_bos_token",)}

    prompt: Prompts

    def _inert_fields(self) -> Iterator[tuple[str, str]]:
        yield from super()._inert_fields()
        for field in ("enable_thinking", "reasoning_effort"):
            yield field, "this route applies no chat template"
        if self.reasoning.exclude:
            yield "reasoning.exclude", "this route does not split its reply"

    def _prompt_request(self, **dialect: Any) -> Request:
        adds = self.add_special_tokens is not False
        return self._request(
            self.prompt, add_special_tokens=adds, truncation=self._truncation, **dialect
        )


@cache
def _keys_under_every_name(schema: type[GenerationFields]) -> frozenset[str]:
    synonyms = [name for names in schema.synonyms.values() for name in names]
    outer_names = [name.partition(".")[0] for name in synonyms]
    return declared_keys(schema).union(outer_names, foreign.REFUSED)
