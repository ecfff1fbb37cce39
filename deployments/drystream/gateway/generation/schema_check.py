"""Has a choice's answer and calls validated, before the client can rely on them."""

import json
from collections.abc import Iterator
from dataclasses import replace

from drystream.core.messages import Chunk, OutputRules, ReplySchemas
from drystream.errors import RequestError, refuse, show
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.pipeline import Delta, Output


class SchemaCheck:
    """It reads one draw of one choice."""

    def __init__(
        self, schemas: ReplySchemas, rules: OutputRules, context: ReplyContext
    ) -> None:
        self._schemas = schemas
        self._ask_resolver = context.ask_resolver
        self._answer: list[str] = []
        self._has_calls = False
        self._splitter = None
        """Finds the answer and the calls, if the client gets the reply unsplit."""
        if schemas.parser_settings and not rules.parser_settings:
            split = replace(rules, parser_settings=schemas.parser_settings)
            self._splitter = Output(0, split, context.token_bytes, prompt_tokens=0)

    async def fault_in(self, delta: Delta) -> RequestError | None:
        is_complete = delta.finish is not None and delta.finish.reason != "length"
        if self._splitter:
            delta = self._splitter.feed(Chunk(delta.tokens, last=bool(delta.finish)))
        self._answer.append(delta.text)
        self._has_calls |= bool(delta.calls)
        if is_complete and self._schemas.needs_call and not self._has_calls:
            return refuse("tool_choice", "the model's reply holds no complete call")
        for field, subject, value, schema in self._values(delta, is_complete):
            if fault := await self._ask_resolver("validate", value, schema):
                return refuse(field, f"the model's {subject} is not valid: {fault}")
        return None

    def _values(
        self, delta: Delta, is_complete: bool
    ) -> Iterator[tuple[str, str, str, str]]:
        """Each value that is now whole: its field, name, JSON and schema."""
        schemas = self._schemas
        for call in delta.calls:
            if schema := schemas.tools.get(call.name):
                subject = f"call to {show(call.name)}"
                yield "tools", subject, json.dumps(call.arguments), schema
        if is_complete and schemas.answer:
            answer = "".join(self._answer)
            if answer.strip() or not self._has_calls:
                yield schemas.field, "answer", answer, schemas.answer
