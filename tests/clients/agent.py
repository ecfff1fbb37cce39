"""An agent of OpenAI's Agents SDK, which runs in the clients' own environment."""

import asyncio
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool
from pydantic import BaseModel


class Report(BaseModel):
    edited: list[str]


@function_tool
def replace_text(path: str, old: str, new: str) -> str:
    """Replaces a text in a file."""
    file = Path(path)
    file.write_text(file.read_text().replace(old, new))
    return "The text was replaced."


async def main(task, manner):
    agent = Agent(
        name="Editor",
        instructions="Edit files.",
        model="any",
        tools=[replace_text],
        output_type=Report,
    )
    if manner == "streamed":
        result = Runner.run_streamed(agent, task)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, task)
    print(result.final_output.model_dump_json())


asyncio.run(main(*sys.argv[1:]))
