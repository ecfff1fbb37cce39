"""Finds out what a template needs.

It renders small conversations, and looks for their words in the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

from drystream.core.messages import Chat, Json
from drystream.families.family import SAMPLE_VALUE

# No template writes these words by itself.
QUESTION = "zqquestion"
ANSWER = "zqanswer"
TOOL_NAME = "zqtool"
TOOL_DESCRIPTION = "zqpurpose"


def sample_tool() -> Json:
    parameters = {
        "type": "object",
        "properties": {"key": {"type": "string", "description": "A key"}},
    }
    function = {
        "name": TOOL_NAME,
        "description": TOOL_DESCRIPTION,
        "parameters": parameters,
    }
    return {"type": "function", "function": function}


def sample_call() -> Chat:
    function = {"name": TOOL_NAME, "arguments": {"key": SAMPLE_VALUE}}
    call = {"id": "a1b2c3d4e", "type": "function", "function": function}
    messages: list[Json] = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    return Chat(messages, [sample_tool()], add_generation_prompt=False)


@dataclass(frozen=True)
class Probe:
    render: Callable[[Json], str]
    """Takes the template's variables."""
    tools: list[Json] | None

    def text(self, messages: list[Json], **variables: object) -> str:
        """The prompt, which is empty if the template fails."""
        usual = {
            "messages": messages,
            "tools": self.tools,
            "add_generation_prompt": True,
        }
        # Two prompts must not differ merely because the clock has moved.
        stopped_clock = {"strftime_now": lambda _: "2000-01-01"}
        try:
            return self.render(usual | stopped_clock | variables)
        except Exception:
            return ""

    def opening(self, **variables: object) -> str:
        """The prompt of a chat's first question."""
        return self.text([{"role": "user", "content": QUESTION}], **variables)
