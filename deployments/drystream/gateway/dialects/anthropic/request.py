"""Anthropic's request, as the chat that a template reads."""

from collections.abc import Iterable, Iterator, Set
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from drystream.core.messages import Chat, Json, Request
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    ImageSource,
    MessageContent,
    PastArguments,
    changes_in,
    content_of,
    history_warnings,
    joined_content,
    parts_of,
    past_call,
)
from drystream.gateway.dialects.common.tools import (
    TOOL_OPTIONS,
    ModelTool,
    ToolChoice,
    ToolMode,
    function_tool,
    tool_fields,
)
from drystream.gateway.dialects.fields.base import Fields, Lack, TypedFields
from drystream.gateway.dialects.fields.chat import ChatFields, ends_in_assistant_text
from drystream.gateway.dialects.fields.output_format import OutputFormat
from drystream.gateway.dialects.fields.thinking import Effort
from drystream.gateway.images.sent import SentImage
from drystream.gateway.output.warning import ReplyWarning

_TOOL_CHANGES = ("tool_addition", "tool_removal")
_MEMBERS = {
    "text": ("text",),
    "image": ("source",),
    "thinking": ("thinking",),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id", "content", "is_error"),
    **dict.fromkeys(_TOOL_CHANGES, ("tool",)),
}
# Only Anthropic's servers can read a block whose type ends in one of these.
_ONLY_FOR_ANTHROPIC = ("_tool_use", "_tool_result", "redacted_thinking")
_TOOL_MODES: dict[str, ToolMode] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


def _check_tool_type(kind: str) -> str:
    if kind != "custom":
        raise ValueError(
            f"tools of type {show(kind)} run at Anthropic, and are not supported"
        )
    return kind


class MessagesTool(Fields):
    harmless = {"cache_control", "eager_input_streaming"}
    lacking = TOOL_OPTIONS

    type: Annotated[str, AfterValidator(_check_tool_type)] = "custom"
    name: str
    description: str | None = None
    input_schema: Json | None = None
    strict: bool = False

    def for_model(self) -> ModelTool:
        return function_tool(
            self.strict,
            name=self.name,
            description=self.description,
            parameters=self.input_schema,
        )


class ChangedTool(Fields):
    """A tool that comes or goes during the conversation.

    It is among the request's tools, or is defined here.
    """

    harmless = {"type"}

    name: str = ""
    definition: MessagesTool | None = None


def _check_block_type(kind: str) -> str:
    if kind not in _MEMBERS and not kind.endswith(_ONLY_FOR_ANTHROPIC):
        raise ValueError(
            f"blocks of type {show(kind)} are not supported; only text and images are"
        )
    return kind


class Block(TypedFields):
    members = _MEMBERS
    harmless = {"cache_control", "citations", "signature", "caller", "status"}

    type: Annotated[str, AfterValidator(_check_block_type)]
    text: str = ""
    source: ImageSource = ImageSource()
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: PastArguments = Field(default_factory=lambda: Arguments({}))
    tool_use_id: str = ""
    content: AnyContent = ""
    is_error: bool = False
    tool: ChangedTool = ChangedTool()

    def changes(self) -> Iterator[str]:
        if self.is_left_out:
            yield (
                f"a block of type {show(self.type)} was left out, "
                "because only its own server can read it"
            )
        yield from changes_in(self.content)
        yield from self.input.changes(self.name)

    def as_result(self, field: str) -> Json:
        parts = parts_of(self.content, f"{field}.content")
        if self.is_error and parts and isinstance(parts[0], str):
            parts[0] = f"Error: {parts[0]}"
        elif self.is_error:
            parts.insert(0, "Error: ")
        content = joined_content(parts, "tool")
        return {"role": "tool", "content": content, "tool_call_id": self.tool_use_id}

    def as_part(self, field: str) -> str | SentImage | None:
        if self.type == "text":
            return self.text
        if self.type == "image":
            return self.source.as_image(self.type, field)
        if self.type not in _TOOL_CHANGES:
            return None
        name = self.tool.name
        if self.tool.definition:
            name = self.tool.definition.name
        if self.type == "tool_addition":
            return f"[The tool {show(name)} is now available.]"
        return f"[The tool {show(name)} is no longer available.]"


def _as_blocks(content: object) -> object:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


class Turn(Fields):
    lacking = {"clear_at": Lack(("never",)), "output_config": Lack()}

    role: Literal["user", "assistant", "system"]
    content: Annotated[
        list[Block],
        Field(fail_fast=True),
        BeforeValidator(_as_blocks, json_schema_input_type=str | list[Block]),
    ]

    def for_template(self, field: str) -> Iterator[Json]:
        """A template wants each tool result as a message, ahead of the user's text."""
        results = []
        parts = []
        for index, block in enumerate(self.content):
            place = f"{field}.content[{index}]"
            if block.type == "tool_result":
                results.append(block.as_result(place))
            elif (part := block.as_part(place)) is not None:
                parts.append(part)
        yield from results
        message: Json = {"role": self.role, "content": joined_content(parts, self.role)}
        if thoughts := self._blocks_of("thinking"):
            texts = [block.thinking for block in thoughts]
            message["reasoning_content"] = "\n".join(texts)
        if calls := self._blocks_of("tool_use"):
            message["tool_calls"] = [
                past_call(call.id, call.name, call.input.values) for call in calls
            ]
        if message["content"] or not results:
            yield message

    def _blocks_of(self, kind: str) -> list[Block]:
        return [block for block in self.content if block.type == kind]


class SentChoice(Fields):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        keys = super().own_keys(sent)
        return keys if sent.get("type") == "tool" else keys - {"name"}


class OutputConfig(Fields):
    format: OutputFormat = OutputFormat()
    effort: Effort = ""


class MessagesRequest(ChatFields):
    synonyms = ChatFields.synonyms | {
        "reasoning_effort": ("output_config.effort", "reasoning.effort")
    }

    messages: list[Turn] = Field(min_length=1, fail_fast=True)
    system: MessageContent = ""
    stop_sequences: list[str] = Field([], fail_fast=True)
    tools: list[MessagesTool] = Field([], fail_fast=True)
    tool_choice: SentChoice = SentChoice()
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat = OutputFormat()

    def to_chat(self) -> Chat:
        messages = self._template_messages()
        is_prefill = ends_in_assistant_text(messages)

        mode = _TOOL_MODES[self.tool_choice.type]
        required_tool = None
        if self.tool_choice.type == "tool":
            required_tool = self.tool_choice.name

        return self._chat(
            messages,
            **tool_fields(self._all_tools(), ToolChoice(mode, required_tool)),
            parallel_tool_calls=not self.tool_choice.disable_parallel_tool_use,
            continue_final_message=is_prefill,
        )

    def to_request(self) -> Request:
        if self.n != 1:
            raise refuse("n", "a message has one choice")
        return self._request(self.to_chat())

    def _template_messages(self) -> list[Json]:
        messages: list[Json] = []
        if system := content_of(self.system, "system", "system"):
            messages.append({"role": "system", "content": system})
        for index, turn in enumerate(self.messages):
            messages += turn.for_template(f"messages[{index}]")
        return messages

    def _all_blocks(self) -> list[Block]:
        return [block for turn in self.messages for block in turn.content]

    def _all_tools(self) -> list[ModelTool]:
        """A tool that a turn defines replaces an earlier one with its name."""
        definitions = [block.tool.definition for block in self._all_blocks()]
        added = {tool.name: tool for tool in definitions if tool}
        kept = [tool for tool in self.tools if tool.name not in added]
        return [tool.for_model() for tool in (*kept, *added.values())]

    def _formats(self) -> dict[str, OutputFormat]:
        return super()._formats() | {
            "output_config.format": self.output_config.format,
            "output_format": self.output_format,
        }

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        changes = [each for block in self._all_blocks() for each in block.changes()]
        return history_warnings("messages", changes)
