"""gpt-oss, whose Harmony format makes a reply a series of messages.

Each message's header says what it is.
"""

from collections.abc import Callable

from drystream.families.common.segments import (
    Json,
    Parser,
    ParserSettings,
    Role,
    TokenBytes,
)
from drystream.families.common.structural_tags import (
    any_tokens_but,
    any_tool,
    arguments,
    either,
    literal,
    optional,
    sequence,
)
from drystream.families.family import Family, Markers, PromptEnd, ReplyShape, last_index
from drystream.families.models.harmony_parser import HarmonyParser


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
        start = last_index(prompt, [markers.ids[Role.MESSAGE_OPEN]])
        header = spell(prompt[start:last])
        if b"analysis" in header:
            return PromptEnd("open")
        return PromptEnd("closed")

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Json:
        """A call ends the turn, so there is at most one."""
        start = markers.marker_format(Role.MESSAGE_OPEN)
        channel = markers.marker_format(Role.CHANNEL)
        body = markers.marker_format(Role.BODY_OPEN)
        end = markers.marker_format(Role.MESSAGE_CLOSE)
        content_type = _content_type_format(markers)

        def call_format(name: str, schema: Json) -> list[Json]:
            return [_call_header(name, channel), content_type, body, arguments(schema)]

        options = []
        if shape.answer:
            answer_header = (channel, literal("final"), content_type)
            options.append(sequence(*answer_header, body, shape.answer))
        if shape.tools:
            options.append(any_tool(shape.tools, call_format))
        next_message = sequence(end, start, literal("assistant"), either(*options))
        if shape.thought == "closed":
            return shape.answer or next_message
        thought = any_tokens_but([*markers.roles, *shape.end_tokens])
        from_inside_thought = sequence(thought, next_message)
        if shape.thought == "open":
            return from_inside_thought
        with_thought = sequence(channel, literal("analysis"), body, from_inside_thought)
        return either(*options, with_thought)


def _content_type_format(markers: Markers) -> Json:
    elements = [literal(" ")]
    if Role.CONTENT_TYPE in markers.ids:
        elements.append(optional(markers.marker_format(Role.CONTENT_TYPE)))
    return optional(sequence(*elements, literal("json")))


def _call_header(name: str, channel: Json) -> Json:
    recipient = f" to=functions.{name}"
    as_model_writes = sequence(channel, literal("commentary" + recipient))
    as_template_writes = sequence(literal(recipient), channel, literal("commentary"))
    return either(as_model_writes, as_template_writes)
