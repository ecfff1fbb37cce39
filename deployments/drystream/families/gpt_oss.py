"""gpt-oss, whose Harmony format makes a reply a series of messages. Each one's header says what it is."""

from collections.abc import Callable

from drystream.families.family import Family, Markers, PromptEnd, ReplyShape, last_index
from drystream.families.formats import (
    any_tokens_but,
    any_tool,
    arguments,
    either,
    literal,
    optional,
    sequence,
    token,
)
from drystream.families.harmony_parser import HarmonyParser
from drystream.families.segments import Json, Parser, ParserSettings, Role, TokenBytes


class GptOss(Family):
    name = "gpt-oss"
    template_signs = ("<|channel|>", "<|message|>")
    markers = {
        Role.MESSAGE_OPEN: "<|start|>",
        Role.CHANNEL: "<|channel|>",
        Role.CONTENT_TYPE: "<|constrain|>",
        Role.BODY_OPEN: "<|message|>",
        Role.MESSAGE_CLOSE: "<|end|>",
    }
    call_roles = (Role.MESSAGE_OPEN, Role.CHANNEL, Role.BODY_OPEN, Role.MESSAGE_CLOSE)
    call_signs = (" to=functions",)
    has_thought_markers = False
    handover = "<|call|>"

    def parser(self, settings: ParserSettings, token_bytes: TokenBytes) -> Parser:
        return HarmonyParser(settings, token_bytes)

    def read_prompt_end(
        self,
        prompt: list[int],
        markers: Markers,
        controls: frozenset[int],
        spell: Callable[[list[int]], bytes],
    ) -> PromptEnd:
        last = last_index(prompt, controls)
        if last is None or prompt[last] != markers.ids[Role.BODY_OPEN]:
            return PromptEnd("possible")
        header = prompt[
            last_index(prompt, [markers.ids[Role.MESSAGE_OPEN]]) or 0 : last
        ]
        return PromptEnd("open" if b"analysis" in spell(header) else "closed")

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Json:
        """A call ends the turn, so there is at most one."""
        start, channel, body, end = (
            token(markers.ids[role]) for role in self.call_roles
        )
        constrain = (
            [token(markers.ids[Role.CONTENT_TYPE])]
            if Role.CONTENT_TYPE in markers.ids
            else []
        )
        content_type = optional(
            sequence(literal(" "), *map(optional, constrain), literal("json"))
        )

        def call_format(name: str, schema: Json) -> list[Json]:
            recipient = f" to=functions.{name}"
            as_the_model_writes = sequence(channel, literal("commentary" + recipient))
            as_the_template_writes = sequence(
                literal(recipient), channel, literal("commentary")
            )
            return [
                either(as_the_model_writes, as_the_template_writes),
                content_type,
                body,
                arguments(schema),
            ]

        options = (
            [sequence(channel, literal("final"), content_type, body, shape.answer)]
            if shape.answer
            else []
        )
        if shape.tools:
            options.append(any_tool(shape.tools, call_format))
        next_message = sequence(end, start, literal("assistant"), either(*options))
        if shape.thought == "closed":
            return shape.answer or next_message
        rest = sequence(
            any_tokens_but([*markers.roles, *shape.end_tokens]), next_message
        )
        if shape.thought == "open":
            return rest
        return either(*options, sequence(channel, literal("analysis"), body, rest))
