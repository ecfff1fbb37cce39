"""gpt-oss, whose Harmony format makes a reply a series of messages.

Each message's header says what it is.
"""

from collections.abc import Callable

from drystream.families.common.formats import (
    any_tokens_but,
    any_tool,
    arguments,
    either,
    literal,
    optional,
    repeated,
    sequence,
)
from drystream.families.common.segments import (
    Json,
    Parser,
    ParserSettings,
    Role,
    TokenBytes,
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
        last = _last_message(shape, markers, shape.answer)
        handover = _between_messages(markers)
        if shape.thought == "closed":
            return shape.answer or sequence(handover, last)
        from_inside_thought = sequence(_free_text(shape, markers), handover, last)
        if shape.thought == "open":
            return from_inside_thought
        return either(last, sequence(_header(markers, "analysis"), from_inside_thought))

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Json:
        text = _free_text(shape, markers)
        headers = [_header(markers, name) for name in ("analysis", "commentary")]
        message = either(
            sequence(either(*headers), text), _last_message(shape, markers, text)
        )
        first = message if shape.thought == "possible" else text
        return sequence(first, repeated(_between_messages(markers), message))


def _last_message(shape: ReplyShape, markers: Markers, answer: Json | None) -> Json:
    channel = markers.marker_format(Role.CHANNEL)
    to_body = (_content_type_format(markers), markers.marker_format(Role.BODY_OPEN))

    def call_format(name: str, schema: Json) -> list[Json]:
        return [_call_header(name, channel), *to_body, arguments(schema)]

    options = [any_tool(shape.tools, call_format)]
    if answer:
        options.append(sequence(channel, literal("final"), *to_body, answer))
    return either(*options)


def _header(markers: Markers, channel: str) -> Json:
    opener = markers.marker_format(Role.CHANNEL)
    return sequence(opener, literal(channel), markers.marker_format(Role.BODY_OPEN))


def _between_messages(markers: Markers) -> Json:
    end = markers.marker_format(Role.MESSAGE_CLOSE)
    return sequence(end, markers.marker_format(Role.MESSAGE_OPEN), literal("assistant"))


def _free_text(shape: ReplyShape, markers: Markers) -> Json:
    return any_tokens_but([*markers.roles, *shape.end_tokens])


def _content_type_format(markers: Markers) -> Json:
    elements = [literal(" ")]
    if Role.CONTENT_TYPE in markers.ids:
        elements.append(optional(markers.marker_format(Role.CONTENT_TYPE)))
    return optional(*elements, literal("json"))


def _call_header(name: str, channel: Json) -> Json:
    recipient = f" to=functions.{name}"
    as_model_writes = sequence(channel, literal("commentary" + recipient))
    as_template_writes = sequence(literal(recipient), channel, literal("commentary"))
    return either(as_model_writes, as_template_writes)
