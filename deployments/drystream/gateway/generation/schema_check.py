"""Has a choice's answer and calls validated, before the client can rely on them."""

import json
from dataclasses import replace

from drystream.core.messages import Chunk, OutputRules
from drystream.errors import RequestError, refuse, show
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.pipeline import Delta, Output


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

    async def fault_in(self, delta: Delta) -> RequestError | None:
        schemas = self._schemas
        output = self._output
        finish = delta.finish
        is_cut_off = finish is not None and finish.reason == "length"
        if self._has_own_output:
            delta = output.feed(Chunk(delta.tokens, last=finish is not None))
        self._answer.append(delta.text)

        values = [
            ("tools", f"call to {show(call.name)}", json.dumps(call.arguments), schema)
            for call in delta.calls
            if (schema := schemas.tools.get(call.name))
        ]
        lacks_call = output.channels and output.channels.parser.has_unreadable_call
        if finish and not is_cut_off:
            lacks_call = lacks_call or (schemas.needs_call and not output.calls)
            answer = "".join(self._answer)
            if schemas.answer and (answer.strip() or not output.calls):
                values.append((schemas.field, "answer", answer, schemas.answer))
        if lacks_call and schemas.tools and not is_cut_off:
            return refuse("tools", "the model's call is incomplete, or cannot be read")
        for field, subject, value, schema in values:
            if fault := await self._ask_resolver("validate", value, schema):
                return refuse(field, f"the model's {subject} is not valid: {fault}")
        return None
