"""A chat in the terminal."""

import re
import sys
from typing import Any

from drystream.cli.console import error_console, fail, output_console
from drystream.client import Client
from drystream.errors import DrystreamError, RequestError
from drystream.events import Finish, Reasoning, Text

# A model's words must not be able to move the cursor or retitle the window.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def converse(
    url: str,
    api_key: str | None,
    system: str | None,
    think: bool | None,
    model: str | None,
) -> None:
    history = [{"role": "system", "content": system}] if system else []
    fields: dict[str, Any] = {"model": model}
    if think is not None:
        fields["chat_template_kwargs"] = {"enable_thinking": think}
    with Client(url, api_key=api_key) as client:
        while (line := _next_line()) is not None:
            if not line.strip():
                continue
            turn = [{"role": "user", "content": line}]
            try:
                history += [*turn, _show_reply(client, history + turn, fields)]
            except RequestError as error:
                if error.status != 400:
                    fail(error)
                error_console.print(f"error: {error}", style="red")
            except DrystreamError as error:
                fail(error)


def _next_line() -> str | None:
    if sys.stdin.isatty():
        import readline  # noqa: F401  (importing it gives input() line editing)
    try:
        return input("> " if sys.stdin.isatty() else "")
    except (EOFError, KeyboardInterrupt):
        return None


def _show_reply(
    client: Client, messages: list[dict[str, str]], fields: dict[str, Any]
) -> dict[str, str]:
    texts = {Reasoning: "", Text: ""}
    previous = None
    try:
        for event in client.chat(messages, **fields):
            if isinstance(event, Reasoning | Text):
                gap = "\n\n" if previous not in (None, type(event)) else ""
                previous = type(event)
                texts[previous] += event.text
                style = "dim" if previous is Reasoning else None
                output_console.print(
                    gap + _CONTROL_CHARACTERS.sub("", event.text), style=style, end=""
                )
            elif isinstance(event, Finish) and event.reason == "length":
                output_console.print(
                    " [cut off at the token limit]", style="yellow", end=""
                )
    except KeyboardInterrupt:
        pass
    output_console.print("\n")
    return {
        "role": "assistant",
        "content": texts[Text],
        "reasoning_content": texts[Reasoning],
    }
