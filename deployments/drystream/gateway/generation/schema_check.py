"""Has a choice's answer and calls validated, before the client can rely on them."""

import json
from dataclasses import replace
from typing import NamedTuple

from drystream.core.messages import Chunk, OutputRules
from drystream.errors import show
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.channels import Arguments
from drystream.gateway.output.pipeline import Delta, Output


class Fault(NamedTuple):
    field: str
    reason: str
    last_piece: int | None = None
    """If it is in a call that came in pieces, the index of the event that closes it."""


class SchemaCheck:
    """It reads one draw of one choice."""

    def __init__(
        self, rules: OutputRules, output: Output, context: ReplyContext
    ) -> None:
        assert rules.schemas
        self._schemas = rules.schemas
        self._ask_resolver = context.ask_resolver
        self._answer: list[str] = []
        self._output = output
        settings = self._schemas.parser_settings
        self._has_own_output = bool(settings and not output.channels)
        if self._has_own_output:  # the client gets the reply unsplit
            rules = replace(rules, parser_settings=settings)
            self._output = Output(0, rules, context.token_bytes, prompt_tokens=0)

    async def fault_in(self, delta: Delta) -> Fault | None:
        schemas = self._schemas
        output = self._output
        finish = delta.finish
        is_cut_off = finish is not None and finish.reason == "length"
        if self._has_own_output:
            delta = output.feed(Chunk(delta.tokens, last=finish is not None))
        self._answer.append(delta.text)

        for index, event in enumerate(delta.events):
            if not (isinstance(event, Arguments) and event.call):
                continue
            schema = schemas.tools.get(event.name, "")
            subject = f"call to {show(event.name)}"
            arguments = json.dumps(event.call.arguments)
            if reason := await self._objection(subject, arguments, schema):
                return Fault("tools", reason, None if event.is_first else index)

        lacks_call = output.channels and output.channels.parser.has_unreadable_call
        if is_cut_off:
            return None
        if finish and schemas.needs_call and not output.calls:
            lacks_call = True
        if lacks_call and schemas.tools:
            return Fault("tools", "the model's call is incomplete, or cannot be read")
        if not finish:
            return None
        answer = "".join(self._answer)
        if output.calls and not answer.strip():
            return None
        reason = await self._objection("answer", answer, schemas.answer)
        return Fault(schemas.field, reason) if reason else None

    async def _objection(self, subject: str, value: str, schema: str) -> str:
        fault = schema and await self._ask_resolver("validate", value, schema)
        return f"the model's {subject} is not valid: {fault}" if fault else ""
