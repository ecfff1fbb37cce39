"""The fields that every route with a chat template takes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import Field

from drystream.core.messages import Chat, Json, ReasoningFormat, Request
from drystream.errors import refuse, show
from drystream.gateway.dialects.fields.generation import GenerationFields
from drystream.gateway.dialects.fields.synonyms import SYNONYMS
from drystream.gateway.images.sent import images_in


def ends_in_assistant_text(messages: list[Json]) -> bool:
    return messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]


class ChatFields(GenerationFields):
    synonyms = SYNONYMS | {"include_reasoning": ("reasoning.exclude",)}
    takes_images = True

    chat_template_kwargs: Json = {}
    reasoning_format: ReasoningFormat | None = None
    include_reasoning: bool = Field(True, description="false leaves out the thought.")

    def to_chat(self) -> Chat:
        raise NotImplementedError

    @property
    def image_characters(self) -> int:
        return sum(len(image.source) for image in images_in(self.to_chat()))

    def to_request(self) -> Request:
        return self._request(self.to_chat())

    def _chat(self, messages: list[Json], **dialect: Any) -> Chat:
        reasoning_format = self.reasoning_format
        if not self.include_reasoning:
            if reasoning_format == "none" or self.dry_trace:
                shown_by = "dry_trace" if self.dry_trace else "reasoning_format none"
                raise refuse("include_reasoning", f"{shown_by} would show the thought")
            reasoning_format = "auto"
        return Chat(
            messages=messages,
            template_kwargs=self._thinking_variables() | self._own_variables,
            reasoning_format=reasoning_format,
            reasoning_budget=self.reasoning_budget,
            hides_thoughts=not self.include_reasoning,
            add_special_tokens=bool(self.add_special_tokens),
            truncation=self._truncation,
            **dialect,
        )

    @cached_property
    def _own_variables(self) -> Json:
        variables = self.chat_template_kwargs.items()
        return {name: value for name, value in variables if value is not None}

    def _thinks(self) -> bool | None:
        own = self._own_variables.get("enable_thinking")
        return own if isinstance(own, bool) else super()._thinks()

    def _inert_fields(self) -> Iterator[tuple[str, str]]:
        yield from super()._inert_fields()
        for name in ("enable_thinking", "reasoning_effort"):
            value = getattr(self, name)
            if value not in (None, "", self._own_variables.get(name, value)):
                yield name, "chat_template_kwargs has another value"

    def as_sent(self, field: str) -> list[str]:
        if field == "messages[].name":
            return [field]
        outer, _, variable = field.partition(".")
        if outer != "chat_template_kwargs" or not variable:
            return super().as_sent(field)
        # A template's variable may also come from the field of that name.
        if variable in self._own_variables:
            return [show(field)]
        return super().as_sent(variable)
