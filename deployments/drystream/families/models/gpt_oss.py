"""gpt-oss, whose Harmony format makes a reply a series of messages.

Each message's header says what it is.
"""

from collections.abc import Callable

from drystream.core.expressions import (
    NOTHING,
    Expression,
    choice,
    optional,
    repeat,
    sequence,
    text,
)
from drystream.families.common.forms.json_calls import NamedJson
from drystream.families.common.segments import Parser, ParserSettings, Role, TokenBytes
from drystream.families.family import Family, PromptEnd, ReplyShape, last_index
from drystream.families.markers import Markers
from drystream.families.models.harmony_parser import HarmonyParser


class _GptOss(Family):
    @property
    def call_roles(self) -> list[Role]:
        return [role for role in self.markers if role is not Role.CONTENT_TYPE]

    def parser(
        self, settings: ParserSettings, markers: Markers, token_bytes: TokenBytes
    ) -> Parser:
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

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """A call ends the turn, so there is at most one."""
        last = _last_message(shape, markers, shape.answer)
        next_message = sequence(_between_messages(markers), last)
        if shape.thought == "closed":
            return next_message if shape.answer is NOTHING else shape.answer
        thought = repeat(shape.token_but(markers.roles))
        from_inside_thought = sequence(thought, next_message)
        if shape.thought == "open":
            return from_inside_thought
        return choice(last, sequence(_header(markers, "analysis"), from_inside_thought))

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        free = repeat(shape.token_but(markers.roles))
        header = choice(_header(markers, "analysis"), _header(markers, "commentary"))
        message = choice(sequence(header, free), _last_message(shape, markers, free))
        first = message if shape.thought == "possible" else free
        return sequence(first, repeat(sequence(_between_messages(markers), message)))


GPT_OSS = _GptOss(
    name="gpt-oss",
    template_signs=("<|channel|>", "<|message|>"),
    markers={
        Role.MESSAGE_OPEN: "<|start|>",
        Role.CHANNEL: "<|channel|>",
        Role.CONTENT_TYPE: "<|constrain|>",
        Role.BODY_OPEN: "<|message|>",
        Role.MESSAGE_CLOSE: "<|end|>",
    },
    markers_open_turns=True,
    forms=(NamedJson("to=functions.{name}<|message|>{arguments}"),),
    call_signs=(" to=functions",),
    handover="<|call|>",
    vllm_tool_parsers=("openai",),
    vllm_reasoning_parsers=("openai_gptoss",),
)


def _last_message(
    shape: ReplyShape, markers: Markers, answer: Expression
) -> Expression:
    options = [sequence(_header(markers, "final"), answer)]
    for name, arguments in shape.tools.items():
        recipient = f" to=functions.{name}"
        as_model_writes = _header(markers, "commentary" + recipient)
        as_template_writes = sequence(text(recipient), _header(markers, "commentary"))
        options.append(sequence(choice(as_model_writes, as_template_writes), arguments))
    return choice(*options)


def _header(markers: Markers, channel: str) -> Expression:
    content_type = [text(" "), text("json")]
    if Role.CONTENT_TYPE in markers.ids:
        content_type.insert(1, optional(markers.marker_format(Role.CONTENT_TYPE)))
    opener, closer = map(markers.marker_format, (Role.CHANNEL, Role.BODY_OPEN))
    return sequence(opener, text(channel), optional(*content_type), closer)


def _between_messages(markers: Markers) -> Expression:
    end, start = map(markers.marker_format, (Role.MESSAGE_CLOSE, Role.MESSAGE_OPEN))
    return sequence(end, start, text("assistant"))
