"""A request of OpenAI's Responses API, as the chat that a template reads."""

from collections.abc import Iterator, Set
from functools import cached_property

from pydantic import Field

from drystream.core.messages import Chat, Json, Request
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.message_parts import (
    history_warnings,
    joined_content,
)
from drystream.gateway.dialects.common.tools import ToolChoice, tool_fields
from drystream.gateway.dialects.fields.base import Fields, Lack
from drystream.gateway.dialects.fields.chat import ChatFields
from drystream.gateway.dialects.fields.output_format import OutputFormat
from drystream.gateway.dialects.openai.tools import SentChoice, read_tool_choice
from drystream.gateway.dialects.responses.input_items import Items, to_messages
from drystream.gateway.dialects.responses.tools import SentTool, Toolbox
from drystream.gateway.output.warning import ReplyWarning, no_effect

# The fields that need a server with state, and what to do without them.
_STATEFUL_FIELDS = {
    "previous_response_id": "send the whole conversation in input",
    "conversation": "send the whole conversation in input",
    "prompt": "send the prompt's text in instructions",
    "background": "wait for the response, or stream it",
}


class TextOptions(Fields):
    lacking = {"verbosity": Lack(("medium",))}

    format: OutputFormat = OutputFormat()


class ResponsesRequest(ChatFields):
    lacking = ChatFields.lacking | {
        "store": Lack((False,), "drystream keeps no state"),
        "truncation": Lack(
            ("disabled",), "drystream refuses a prompt that is too long"
        ),
    }

    input: Items = []
    instructions: str = ""
    tools: list[SentTool] = Field([], fail_fast=True)
    tool_choice: SentChoice = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: int | None = Field(None, description="A synonym of max_tokens.")
    text: TextOptions = TextOptions()
    include: list[str] = Field([], fail_fast=True)
    metadata: Json = Field({}, description="It comes back in the response.")

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        return super().own_keys(sent) | _STATEFUL_FIELDS.keys()

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        for field, remedy in _STATEFUL_FIELDS.items():
            if body.get(field):
                raise refuse(
                    field,
                    f"{show(body[field])} cannot be used, "
                    f"because drystream keeps no state; {remedy}",
                )
        return super()._normalise(body)

    def as_sent(self, field: str) -> list[str]:
        return ["input"] if field == "messages" else super().as_sent(field)

    @cached_property
    def toolbox(self) -> Toolbox:
        added = [tool for item in self.input for tool in item.tools]
        return Toolbox(self.tools, added)

    @cached_property
    def _tool_choice(self) -> ToolChoice:
        return read_tool_choice(self.tool_choice, self.toolbox.names_of)

    @property
    def _requires_a_hosted_tool(self) -> bool:
        if getattr(self.tool_choice, "is_left_out", False):
            return True
        mode, _, allowed = self._tool_choice
        offered = self.toolbox.by_name if allowed is None else allowed
        return mode == "required" and bool(self.toolbox.hosted_kinds) and not offered

    def to_request(self) -> Request:
        if self.n != 1:
            raise refuse("n", "a response has one choice")
        return self._request(self.to_chat())

    def to_chat(self) -> Chat:
        messages = to_messages(self.input, self.toolbox)
        if instructions := joined_content([self.instructions], "system"):
            messages.insert(0, {"role": "system", "content": instructions})
        if not messages:
            raise refuse("input", "it holds no message, and there are no instructions")
        choice = self._tool_choice
        if self._requires_a_hosted_tool:
            choice = choice._replace(mode="auto")
        return self._chat(
            messages,
            **tool_fields(self.toolbox.for_model(), choice),
            parallel_tool_calls=self.parallel_tool_calls,
        )

    def _formats(self) -> dict[str, OutputFormat]:
        return super()._formats() | {"text.format": self.text.format}

    def _route_warnings(self) -> Iterator[ReplyWarning]:
        # Whatever else it can include belongs to a tool that is left out.
        if "message.output_text.logprobs" in self.include:
            reason = "this route gives no logprobs; /v1/chat/completions does"
            yield no_effect("unsupported", "include", reason)
        yield from self.toolbox.warnings()
        if self._requires_a_hosted_tool:
            reason = "it asks for a tool that was left out"
            yield no_effect("unsupported", "tool_choice", reason)
        changes = [each for item in self.input for each in item.changes()]
        yield from history_warnings("input", changes)
