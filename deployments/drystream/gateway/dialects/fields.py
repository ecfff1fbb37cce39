"""The sampling, DRY and stop fields that every generating route takes, as real clients send them."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    PrivateAttr,
    SkipValidation,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from drystream.config.list_syntax import json_array
from drystream.errors import refuse, show
from drystream.gateway.dialects.foreign import foreign_notices
from drystream.gateway.dialects.restrictions import (
    BUDGET_KEYS,
    PHRASE_KEYS,
    Restrictions,
)
from drystream.gateway.dialects.sillytavern import SillyTavernFields
from drystream.gateway.notice import Notice, no_effect
from drystream.messages import Chat, Json, Prompt, Request
from drystream.sampling import Count, DryScope, Positive, Sampling

_SYNONYMS = {
    "max_tokens": ("n_predict", "max_completion_tokens", "max_new_tokens"),
    "repeat_penalty": ("repetition_penalty", "rep_pen"),
    "typical_p": ("typical", "typ_p"),
    "top_n_sigma": ("nsigma",),
    "dry_penalty_last_n": ("dry_range",),
    "n": ("n_cmpl",),
}
_LIST_SYNONYMS = {
    "stop": ("stopping_strings", "stop_sequences"),
    "stop_token_ids": ("additional_stop_token_ids",),
}

# Fields of OpenAI, llama.cpp, Anthropic and vLLM that we cannot honour, with their neutral values.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("mirostat", "mirostat_mode", "dynatemp_range", "n_indent"), (0,)),
    **dict.fromkeys(
        ("echo", "use_beam_search", "include_stop_str_in_output", "grammar_lazy"),
        (False,),
    ),
    **dict.fromkeys(
        ("lora", "image_data", "response_fields", "allowed_token_ids"), ([],)
    ),
    **dict.fromkeys(("functions", "mcp_servers", "guided_choice"), ([],)),
    **dict.fromkeys(
        ("suffix", "chat_template", "guided_regex", "guided_grammar"), ("",)
    ),
    **dict.fromkeys(
        (
            "audio",
            "web_search_options",
            "guided_json",
            "structured_outputs",
            "prompt_logprobs",
        ),
        ({},),
    ),
    "truncate_prompt_tokens": (),
    "best_of": (1,),
    "adaptive_target": (-1, -0.01),
    "t_max_predict_ms": (0, -1),
    "modalities": (["text"], []),
}
# Every release's `generation_settings` has all of these, and no client's own form does.
_COPIED_SETTINGS = {*Sampling.model_fields, "n_predict", "post_sampling_probs"} - {
    "dry_scope"
}
# These keys were once ignored, and a request that was accepted stays so. Each has its reader, and its right values.
_LENIENT: dict[str, tuple[TypeAdapter[Any], str]] = {
    "dry_scope": (TypeAdapter(DryScope), "neither all nor reply"),
    "dry_trace": (TypeAdapter(bool), "neither true nor false"),
}
_LARGEST_BIAS = 1e6
MOST_LOGPROBS = 100
_ABOUT_MODEL = "A name from /v1/models; absent is the first. A server with one model and no adapters ignores it."


class Fields(BaseModel):
    """`null` means absent, and a foreign key is ignored."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _read_as_sent(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return cls._normalise(
            {key: value for key, value in body.items() if value is not None}
        )

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        return body


class ModelFields(Fields):
    """`read_body` has read `model` by now. It is here for the API's description."""

    model: SkipValidation[str | None] = Field(None, description=_ABOUT_MODEL)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _breakers(value: object) -> list[int | str]:
    if isinstance(value, str):
        value = json_array(value)
    if not isinstance(value, list):
        raise ValueError(f"{show(value)} is not a list of strings and token IDs")
    for entry in value:
        if entry is not None and type(entry) not in (int, str):
            raise ValueError(f"{show(entry)} is neither a string nor a token ID")
    return [entry for entry in value if entry not in ("", None)]


def _logit_bias(value: object) -> list[tuple[int | str, float]]:
    if isinstance(value, dict):
        value = [
            [int(key) if key.removeprefix("-").isdecimal() else key, bias]
            for key, bias in value.items()
        ]
    biases: list[tuple[int | str, float]] = []
    for pair in _listed(value):
        match pair:
            case [int() | str() as target, False] if type(target) is not bool:
                biases.append((target, -math.inf))
            case [int() | str() as target, int() | float() as bias] if bool not in (
                type(target),
                type(bias),
            ):
                if not abs(bias) <= _LARGEST_BIAS:
                    raise ValueError(
                        f"the bias {bias} is not within ±{_LARGEST_BIAS:g}; false bans a token"
                    )
                biases.append((target, float(bias)))
            case _:
                raise ValueError(f"{show(pair)} is not a token and its bias")
    return biases


def _prompt_string(entry: object) -> object:
    """llama.cpp's form for a prompt that may come with images."""
    if not (isinstance(entry, dict) and "prompt_string" in entry):
        return entry
    if entry.get("multimodal_data"):
        raise ValueError("multimodal_data is not supported; only text is")
    if not isinstance(entry["prompt_string"], str):
        raise ValueError(
            f"the prompt_string {show(entry['prompt_string'])} is not a text"
        )
    return entry["prompt_string"]


def _prompts(value: object) -> list[Prompt]:
    """As in llama.cpp, a list with a number in it is one prompt, and any other list is a batch."""
    entries = _listed(value)
    if dict in map(type, entries):
        entries = list(map(_prompt_string, entries))
    is_one = int in map(type, entries) or not entries
    prompts = [entries] if is_one else [_listed(entry) for entry in entries]
    for prompt in prompts:
        if not set(map(type, prompt)) <= {int, str}:
            wrong = next(part for part in prompt if type(part) not in (int, str))
            raise ValueError(f"{show(wrong)} is neither text nor a token ID")
    return prompts


Prompts = Annotated[
    list[Prompt],
    PlainValidator(
        _prompts, json_schema_input_type=str | list[int] | list[str] | list[list[int]]
    ),
]


class GenerationFields(Sampling, Fields):
    model: str | None = Field(None, description=_ABOUT_MODEL)
    stream: bool = False
    n: Positive = 1
    dry_sequence_breakers: Annotated[
        list[int | str] | None,
        PlainValidator(_breakers, json_schema_input_type=list[int | str] | str | None),
    ] = Field(
        None,
        description="Token IDs and texts. Absent takes the server's; [] means none.",
    )
    dry_trace: bool = Field(False, description="Returns what DRY did at each token.")
    stop: Annotated[
        list[str],
        Field(fail_fast=True),
        BeforeValidator(_listed, json_schema_input_type=list[str] | str),
    ] = []
    stop_token_ids: list[Count] = Field(
        [], fail_fast=True, description="These add to the model's end tokens."
    )
    ignore_eos: bool = False
    min_tokens: Count = 0
    logit_bias: Annotated[
        list[tuple[int | str, float]],
        PlainValidator(
            _logit_bias,
            json_schema_input_type=dict[str, float]
            | list[tuple[int | str, float | bool]],
        ),
    ] = []
    json_schema: Json | None = None
    grammar: str = Field("", description="GBNF.")
    # These four are here for the API's description. `Restrictions` and `SillyTavernFields` read them.
    banned_strings: SkipValidation[list[str] | str | None] = Field(
        None,
        description="Phrases that the answer may not hold, in any case. Absent takes the server's; [] means none.",
    )
    reasoning_budget: SkipValidation[int | None] = Field(
        None, description="Most tokens of thought; 0 is none, and -1 is no bound."
    )
    custom_token_bans: SkipValidation[str | list[int] | None] = Field(
        None, description="Token IDs, with commas."
    )
    grammar_string: SkipValidation[str | None] = Field(
        None, description="GBNF, if there is no other grammar."
    )

    _sent: set[str] = PrivateAttr()
    """The route's own keys in the body, as the client spelt them."""
    _ignored: list[Notice] = PrivateAttr()
    _copies_settings: bool = PrivateAttr()
    _restrictions: Restrictions = PrivateAttr()
    _sillytavern: SillyTavernFields = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _note_what_was_sent(
        cls, body: Json, validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        unreadable = dict(_unreadable(body))
        if unreadable:
            body = body | dict.fromkeys(unreadable)
        fields = validate(body)
        own = own_keys(cls)
        fields._sent = {key for key in own if body.get(key) is not None}
        fields._ignored = [*unreadable.values(), *foreign_notices(body, own)]
        fields._copies_settings = body.keys() >= _COPIED_SETTINGS
        fields._restrictions = Restrictions.read(body)
        fields._sillytavern = SillyTavernFields.read(body)
        return fields

    def notices(self, inert: dict[str, str]) -> list[Notice]:
        """`inert` is what the resolver found, under our own names."""
        notices = []
        for field, reason in inert.items():
            names = (
                BUDGET_KEYS
                if field == "reasoning_budget"
                else (field, *_SYNONYMS.get(field, ()))
            )
            # Anthropic's clients send their `budget_tokens` to any model.
            if spellings := [name for name in names if name in self._sent]:
                notices.append(no_effect("inert", ", ".join(spellings), reason))
        notices += self._restrictions.notices
        notices += self._sillytavern.notices
        if self._sillytavern.grammar not in ("", self._grammar()):
            notices.append(
                no_effect(
                    "inert",
                    "grammar_string",
                    "the request has another grammar or a JSON schema",
                )
            )
        return [*notices, *self._route_notices(), *self._ignored]

    def _route_notices(self) -> Iterable[Notice]:
        """What the route itself had to change or leave out."""
        return ()

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        for field in body.keys() & _UNSUPPORTED.keys():
            if field not in cls.model_fields and body[field] not in _UNSUPPORTED[field]:
                raise refuse(
                    field, f"{show(body[field])} is not supported; leave it out"
                )
        if (
            body.get("json_schema") == {} and "grammar" in body
        ):  # SillyTavern's two empty boxes
            del body["json_schema"]
        if (
            "dry_range" in body
        ):  # here 0 is everything, where dry_penalty_last_n's is nothing
            body["dry_range"] = body["dry_range"] or -1
        for field, synonyms in _SYNONYMS.items():
            merge_synonyms(body, field, synonyms)
        for field, synonyms in _LIST_SYNONYMS.items():
            lists = [_listed(body[name]) for name in (field, *synonyms) if name in body]
            distinct = [
                each for index, each in enumerate(lists) if each not in lists[:index]
            ]
            body[field] = [
                entry for each in distinct for entry in each if entry not in ("", None)
            ]
        return body

    def _output_schema(self) -> Json | None:
        return self.json_schema

    def _grammar(self) -> str:
        if self.grammar.strip() or self._output_schema() is not None:
            return self.grammar.strip()
        return self._sillytavern.grammar

    def _request(self, source: Chat | list[Prompt], **dialect: Any) -> Request:
        schema, grammar = self._output_schema(), self._grammar()
        if grammar and schema is not None:
            raise refuse("grammar", "it cannot be combined with a JSON schema")
        return Request(
            source=source,
            sampling=self.overrides(),
            breakers=self.dry_sequence_breakers,
            dry_trace=self.dry_trace,
            stops=self.stop,
            stop_token_ids=self.stop_token_ids,
            ignore_eos=self.ignore_eos,
            min_tokens=self.min_tokens,
            logit_bias=self.logit_bias,
            banned_tokens=self._sillytavern.banned_tokens,
            banned_strings=self._restrictions.banned_strings,
            reasoning_budget=self._restrictions.reasoning_budget,
            n=self.n,
            copies_settings=self._copies_settings,
            json_schema=schema,
            grammar=grammar or None,
            grammar_is_optional=grammar != self.grammar.strip(),
            **dialect,
        )

    def to_request(self) -> Request:
        raise NotImplementedError


@cache
def own_keys(schema: type[GenerationFields]) -> frozenset[str]:
    synonyms = [
        name for names in (_SYNONYMS | _LIST_SYNONYMS).values() for name in names
    ]
    return frozenset(
        {*schema.model_fields, *synonyms, *PHRASE_KEYS, *BUDGET_KEYS, *_UNSUPPORTED}
    )


def _unreadable(body: Json) -> Iterator[tuple[str, Notice]]:
    for key, (reader, right_values) in _LENIENT.items():
        try:
            if body.get(key) is not None:
                reader.validate_python(body[key])
        except ValidationError:
            yield key, no_effect("invalid", key, f"{show(body[key])} is {right_values}")


def merge_synonyms(body: Json, field: str, synonyms: tuple[str, ...]) -> None:
    given = [(name, body[name]) for name in (field, *synonyms) if name in body]
    # -1 sets no bound, so it yields to a synonym that does.
    given = [entry for entry in given if entry[1] != -1] or given
    for name, value in given[1:]:
        if value != given[0][1]:
            raise refuse(
                name,
                f"it is {show(value)}, but its synonym {given[0][0]} is {show(given[0][1])}",
            )
    if given:
        name, body[field] = given[0]
        if name != field:  # so that an error names the field as it was sent
            try:
                Sampling.model_validate({field: body[field]})
            except ValidationError as error:
                raise refuse(
                    name, f"{error.errors()[0]['msg']}, not {show(body[field])}"
                ) from None
