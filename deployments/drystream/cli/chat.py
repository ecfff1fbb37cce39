"""A chat in the terminal."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from drystream.cli.console import fail, output_console, print_error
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
    history = []
    if system:
        history.append({"role": "system", "content": system})
    fields: dict[str, Any] = {"model": model}
    if think is not None:
        fields["chat_template_kwargs"] = {"enable_thinking": think}
    with Client(url, api_key=api_key) as client:
        for line in _typed_lines():
            question = {"role": "user", "content": line}
            try:
                reply = _show_reply(client, [*history, question], fields)
                history += [question, reply]
            except RequestError as error:
                if error.status != 400:
                    fail(error)
                print_error(error)
            except DrystreamError as error:
                fail(error)


def _typed_lines() -> Iterator[str]:
    """The lines that are not blank, until Ctrl-D or Ctrl-C."""
    prompt = ""
    if sys.stdin.isatty():
        import readline  # noqa: F401  (importing it gives input() line editing)

        prompt = "> "
    while True:
        try:
            line = input(prompt)
        except (EOFError, KeyboardInterrupt):
            return
        if line.strip():
            yield line


def _show_reply(
    client: Client, messages: list[dict[str, str]], fields: dict[str, Any]
) -> dict[str, str]:
    """Prints the reply as it comes, and returns it as a message for the history."""
    texts = {Reasoning: "", Text: ""}
    previous_kind = None
    try:
        for event in client.chat(messages, **fields):
            if isinstance(event, Reasoning | Text):
                kind = type(event)
                texts[kind] += event.text
                shown = _CONTROL_CHARACTERS.sub("", event.text)
                if previous_kind not in (None, kind):
                    shown = "\n\n" + shown
                previous_kind = kind
                style = "dim" if kind is Reasoning else None
                output_console.print(shown, style=style, end="")
            elif isinstance(event, Finish) and event.reason == "length":
                notice = " [cut off at the token limit]"
                output_console.print(notice, style="yellow", end="")
    except KeyboardInterrupt:
        pass
    output_console.print("\n")
    return {
        "role": "assistant",
        "content": texts[Text],
        "reasoning_content": texts[Reasoning],
    }
