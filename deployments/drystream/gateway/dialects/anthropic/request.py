"""Anthropic's request, as the chat that a template reads."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from drystream.core.messages import Chat, Json, ReasoningFormat, Request
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.fields import Fields, GenerationFields
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    TextContent,
    history_warnings,
    past_call,
)
from drystream.gateway.dialects.openai.messages import (
    ToolMode,
    check_tool,
    check_tool_choice,
)
from drystream.gateway.output.warning import ReplyWarning

_TOOL_CHANGES = ("tool_addition", "tool_removal")
_BLOCK_TYPES = (
    "text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_result",
    *_TOOL_CHANGES,
)
_TOOL_MODES: dict[str, ToolMode] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


def _as_function(tool: Json) -> Json:
    kind = tool.get("type")
    if kind not in (None, "custom"):
        raise ValueError(
            f"tools of type {show(kind)} run at Anthropic, and are not supported"
        )
    function = {
        "name": tool.get("name"),
        "description": tool.get("description"),
        "parameters": tool.get("input_schema"),
    }
    return check_tool({"type": "function", "function": function})


Tool = Annotated[Json, AfterValidator(_as_function)]


class ChangedTool(Fields):
    """A tool that comes or goes during the conversation.

    It is among the request's tools, or is defined here.
    """

    name: str = ""
    definition: Tool | None = None


def _is_from_a_server_tool(kind: object) -> bool:
    return isinstance(kind, str) and kind.endswith(("_tool_use", "_tool_result"))


def _check_block_type(kind: str) -> str:
    if kind not in _BLOCK_TYPES and not _is_from_a_server_tool(kind):
        raise ValueError(
            f"blocks of type {show(kind)} are not supported; the model reads only text"
        )
    return kind


class Block(Fields):
    type: Annotated[str, AfterValidator(_check_block_type)]
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: PastArguments = Field(default_factory=lambda: Arguments({}))
    tool_use_id: str = ""
    content: AnyContent = Field(default_factory=Content)
    is_error: bool = False
    tool: ChangedTool = ChangedTool()

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        if _is_from_a_server_tool(body.get("type")):
            return {"type": body["type"]}
        if body.get("type") not in _TOOL_CHANGES:
            body.pop("tool", None)
        return body

    def changes(self) -> Iterator[str]:
        if _is_from_a_server_tool(self.type):
            yield (
                f"a block of type {show(self.type)} was left out, "
                "because only its own server can read it"
            )
        yield from self.content.changes()
        yield from self.input.changes(self.name)

    def as_text(self) -> str | None:
        if self.type == "text":
            return self.text
        if self.type not in _TOOL_CHANGES:
            return None
        name = self.tool.name
        if self.tool.definition:
            name = self.tool.definition["function"]["name"]
        if self.type == "tool_addition":
            return f"[The tool {show(name)} is now available.]"
        return f"[The tool {show(name)} is no longer available.]"


def _as_blocks(content: object) -> object:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


class Turn(Fields):
    role: Literal["user", "assistant", "system"]
    content: Annotated[
        list[Block],
        Field(fail_fast=True),
        BeforeValidator(_as_blocks, json_schema_input_type=str | list[Block]),
    ]

    def for_template(self) -> Iterator[Json]:
        """A template wants each tool result as a message, ahead of the user's text."""
        results = self._blocks_of("tool_result")
        for result in results:
            content = result.content.text("tool")
            if result.is_error:
                content = f"Error: {content}"
            yield {
                "role": "tool",
                "content": content,
                "tool_call_id": result.tool_use_id,
            }
        message: Json = {"role": self.role, "content": self._text()}
        if thoughts := self._blocks_of("thinking"):
            texts = [block.thinking for block in thoughts]
            message["reasoning_content"] = "\n".join(texts)
        if calls := self._blocks_of("tool_use"):
            message["tool_calls"] = [
                past_call(call.id, call.name, call.input.values) for call in calls
            ]
        if message["content"] or not results:
            yield message

    def _text(self) -> str:
        texts = [block.as_text() for block in self.content]
        parts = tuple(text for text in texts if text is not None)
        return Content(parts).text(self.role)

    def _blocks_of(self, kind: str) -> list[Block]:
        return [block for block in self.content if block.type == kind]


class ToolChoice(Fields):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled"]


class OutputFormat(Fields):
    json_schema: Json = Field(alias="schema")


class OutputConfig(Fields):
    format: OutputFormat | None = None


class MessagesRequest(GenerationFields):
    messages: list[Turn] = Field(min_length=1, fail_fast=True)
    system: TextContent = Field(default_factory=Content)
    stop_sequences: list[str] = Field([], fail_fast=True)
    tools: list[Tool] = Field([], fail_fast=True)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    chat_template_kwargs: Json = {}
    reasoning_format: ReasoningFormat | None = None

    def to_chat(self) -> Chat:
        messages = self._template_messages()
        last = messages[-1]
        is_prefill = last["role"] == "assistant" and "tool_calls" not in last

        tools = self._all_tools()
        mode = _TOOL_MODES[self.tool_choice.type]
        required_tool = None
        if self.tool_choice.type == "tool":
            required_tool = self.tool_choice.name
        check_tool_choice(tools, mode, required_tool)

        thinking: Json = {}
        if self.thinking:
            thinking["enable_thinking"] = self.thinking.type != "disabled"
        return Chat(
            messages=messages,
            tools=tools,
            tool_choice=mode,
            required_tool=required_tool,
            parallel_tool_calls=not self.tool_choice.disable_parallel_tool_use,
            template_kwargs=thinking | self.chat_template_kwargs,
            continue_final_message=is_prefill,
            reasoning_format=self.reasoning_format,
            reasoning_budget=self._restrictions.reasoning_budget,
        )

    def to_request(self) -> Request:
        if self.n != 1:
            raise refuse("n", "a message has one choice")
        return self._request(self.to_chat())

    def _template_messages(self) -> list[Json]:
        messages: list[Json] = []
        if system := self.system.text("system"):
            messages.append({"role": "system", "content": system})
        for turn in self.messages:
            messages += turn.for_template()
        return messages

    def _all_blocks(self) -> list[Block]:
        return [block for turn in self.messages for block in turn.content]

    def _all_tools(self) -> list[Json]:
        """A tool that a turn defines replaces an earlier one with its name."""
        definitions = [block.tool.definition for block in self._all_blocks()]
        added = {tool["function"]["name"]: tool for tool in definitions if tool}
        kept = [tool for tool in self.tools if tool["function"]["name"] not in added]
        return [*kept, *added.values()]

    def _output_schema(self) -> Json | None:
        wanted = self.output_config.format or self.output_format
        if wanted:
            return wanted.json_schema
        return self.json_schema

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        changes = [each for block in self._all_blocks() for each in block.changes()]
        return history_warnings("messages", changes)
