"""The fields that every generating route takes, as real clients send them."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SkipValidation,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from drystream.config.syntax.lists import as_list
from drystream.core.messages import Chat, Json, Prompt, Request
from drystream.core.sampling import Count, DryScope, Positive, Sampling
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.field_types import Breakers, LogitBias, Stops
from drystream.gateway.dialects.common.foreign import foreign_warnings
from drystream.gateway.dialects.common.restrictions import (
    BUDGET_KEYS,
    PHRASE_KEYS,
    Restrictions,
)
from drystream.gateway.dialects.common.sillytavern import SillyTavernFields
from drystream.gateway.output.warning import ReplyWarning, no_effect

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

# Fields of OpenAI, llama.cpp, Anthropic and vLLM that we cannot honour. Each is
# refused, unless it has one of these values, which ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "adaptive_target": (-1, -0.01),
    "allowed_token_ids": ([],),
    "audio": ({},),
    "best_of": (1,),
    "chat_template": ("",),
    "dynatemp_range": (0,),
    "echo": (False,),
    "functions": ([],),
    "grammar_lazy": (False,),
    "guided_choice": ([],),
    "guided_grammar": ("",),
    "guided_json": ({},),
    "guided_regex": ("",),
    "image_data": ([],),
    "include_stop_str_in_output": (False,),
    "lora": ([],),
    "mcp_servers": ([],),
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "modalities": (["text"], []),
    "n_indent": (0,),
    "prompt_logprobs": ({},),
    "response_fields": ([],),
    "structured_outputs": ({},),
    "suffix": ("",),
    "t_max_predict_ms": (0, -1),
    "truncate_prompt_tokens": (),
    "use_beam_search": (False,),
    "web_search_options": ({},),
}

# A body with all of these is a copy of a reply's `generation_settings`, since no
# client's own form has them all.
_COPIED_SETTINGS = {*Sampling.model_fields, "n_predict", "post_sampling_probs"}

# Earlier releases ignored these keys, and a request that they accepted must stay
# accepted. So a wrong value only gets a warning. Each key has its reader, and the
# words for a value that the reader rejects.
_LENIENT: dict[str, tuple[TypeAdapter[Any], str]] = {
    "dry_scope": (TypeAdapter(DryScope), "neither all nor reply"),
    "dry_trace": (TypeAdapter(bool), "neither true nor false"),
}

MOST_LOGPROBS = 100

_ABOUT_MODEL = (
    "A name from /v1/models; absent is the first. "
    "A server with one model and no adapters ignores it."
)


class Fields(BaseModel):
    """`null` means absent, and a foreign key is ignored."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _read_as_sent(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        present = {key: value for key, value in body.items() if value is not None}
        return cls._normalise(present)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        """Lets a subclass rewrite a copy of the body before it is validated."""
        return body


class ModelFields(Fields):
    """Declares `model` for the API's description. `read_body` is what reads it."""

    model: SkipValidation[str | None] = Field(None, description=_ABOUT_MODEL)


class GenerationFields(Sampling, Fields):
    """The sampling, DRY and stop fields. Each route adds its prompt or its messages."""

    model: str | None = Field(None, description=_ABOUT_MODEL)
    stream: bool = False
    n: Positive = 1
    dry_sequence_breakers: Breakers = Field(
        None,
        description="Token IDs and texts. Absent takes the server's; [] means none.",
    )
    dry_trace: bool = Field(False, description="Returns what DRY did at each token.")
    stop: Stops = []
    stop_token_ids: list[Count] = Field(
        [], fail_fast=True, description="These add to the model's end tokens."
    )
    ignore_eos: bool = False
    min_tokens: Count = 0
    logit_bias: LogitBias = []
    json_schema: Json | None = None
    grammar: str = Field("", description="GBNF.")

    # These four are declared for the API's description. `Restrictions` and
    # `SillyTavernFields` read them.
    banned_strings: SkipValidation[list[str] | str | None] = Field(
        None,
        description=(
            "Phrases that the answer may not hold, in any case. "
            "Absent takes the server's; [] means none."
        ),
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

    _sent_keys: set[str] = PrivateAttr()
    """The route's own keys in the body, as the client spelt them."""
    _ignored_key_warnings: list[ReplyWarning] = PrivateAttr()
    _copies_settings: bool = PrivateAttr()
    _restrictions: Restrictions = PrivateAttr()
    _sillytavern: SillyTavernFields = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _note_what_was_sent(
        cls, body: Json, validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        unreadable = dict(_unreadable_keys(body))
        if unreadable:
            body = body | dict.fromkeys(unreadable)
        fields = validate(body)
        own = own_keys(cls)
        fields._sent_keys = {key for key in own if body.get(key) is not None}
        fields._ignored_key_warnings = list(unreadable.values())
        fields._ignored_key_warnings += foreign_warnings(body, own)
        fields._copies_settings = body.keys() >= _COPIED_SETTINGS
        fields._restrictions = Restrictions.read(body)
        fields._sillytavern = SillyTavernFields.read(body)
        return fields

    def warnings(self, inert: dict[str, str]) -> list[ReplyWarning]:
        """The warnings about this request.

        `inert` comes from the resolver. It maps our name for each setting that had no
        effect to the reason.
        """
        warnings = list(self._inert_warnings(inert))
        warnings += self._restrictions.warnings
        warnings += self._sillytavern.warnings
        if self._sillytavern.grammar not in ("", self._grammar()):
            reason = "the request has another grammar or a JSON schema"
            warnings.append(no_effect("inert", "grammar_string", reason))
        warnings += self._route_warnings()
        warnings += self._ignored_key_warnings
        return warnings

    def _inert_warnings(self, inert: dict[str, str]) -> Iterator[ReplyWarning]:
        """Names each inert setting as the client spelt it."""
        for field, reason in inert.items():
            names = (field, *_SYNONYMS.get(field, ()))
            if field == "reasoning_budget":
                # These leave out `budget_tokens`, which Anthropic's clients send to
                # any model.
                names = BUDGET_KEYS
            spellings = [name for name in names if name in self._sent_keys]
            if spellings:
                yield no_effect("inert", ", ".join(spellings), reason)

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        """What the route itself had to change or leave out."""
        return ()

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        for field in body.keys() & _UNSUPPORTED.keys():
            if field not in cls.model_fields and body[field] not in _UNSUPPORTED[field]:
                cause = f"{show(body[field])} is not supported; leave it out"
                raise refuse(field, cause)
        # SillyTavern sends both of these, even when its boxes for them are empty.
        if body.get("json_schema") == {} and "grammar" in body:
            del body["json_schema"]
        # A dry_range of 0 is everything, while a dry_penalty_last_n of 0 is nothing.
        if "dry_range" in body and not body["dry_range"]:
            body["dry_range"] = -1
        for field, synonyms in _SYNONYMS.items():
            merge_synonyms(body, field, synonyms)
        for field, synonyms in _LIST_SYNONYMS.items():
            _merge_list_synonyms(body, field, synonyms)
        return body

    def _output_schema(self) -> Json | None:
        return self.json_schema

    def _grammar(self) -> str:
        grammar = self.grammar.strip()
        if grammar or self._output_schema() is not None:
            return grammar
        return self._sillytavern.grammar

    def _request(self, source: Chat | list[Prompt], **dialect: Any) -> Request:
        schema = self._output_schema()
        grammar = self._grammar()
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
    """Every key that a route reads or refuses."""
    keys = {*schema.model_fields, *PHRASE_KEYS, *BUDGET_KEYS, *_UNSUPPORTED}
    keys.update(*_SYNONYMS.values(), *_LIST_SYNONYMS.values())
    return frozenset(keys)


def _unreadable_keys(body: Json) -> Iterator[tuple[str, ReplyWarning]]:
    for key, (reader, complaint) in _LENIENT.items():
        value = body.get(key)
        if value is None:
            continue
        try:
            reader.validate_python(value)
        except ValidationError:
            yield key, no_effect("invalid", key, f"{show(value)} is {complaint}")


def merge_synonyms(body: Json, field: str, synonyms: tuple[str, ...]) -> None:
    """Sets `field` from whichever of its names were sent. They have to agree."""
    names = [name for name in (field, *synonyms) if name in body]
    if not names:
        return
    # -1 sets no bound, so it yields to a synonym that does.
    bounded = [name for name in names if body[name] != -1]
    if bounded:
        names = bounded

    first, *others = names
    value = body[first]
    for name in others:
        if body[name] != value:
            raise refuse(
                name,
                f"it is {show(body[name])}, but its synonym {first} is {show(value)}",
            )
    body[field] = value

    if first != field:
        # It is validated here so that an error names the field as it was sent.
        try:
            Sampling.model_validate({field: value})
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise refuse(first, f"{cause}, not {show(value)}") from None


def _merge_list_synonyms(body: Json, field: str, synonyms: tuple[str, ...]) -> None:
    """Joins the lists. One that was sent under several names counts once."""
    lists: list[list[Any]] = []
    for name in (field, *synonyms):
        if name not in body:
            continue
        entries = as_list(body[name])
        if entries not in lists:
            lists.append(entries)
    body[field] = [entry for entry in chain(*lists) if entry not in ("", None)]
