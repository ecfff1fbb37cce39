import base64
import json
import re
from functools import partial

import pytest

from harness.data import ONE_PIXEL_PNG
from harness.inputs.images import anthropic_part, png
from harness.servers.server import eventually
from tests.clients.conftest import (
    API_KEY,
    NODE_PROGRAMS,
    calling,
    cut_off,
    file_of_2000_tokens,
    replying,
)

REFUSALS = "ray_drystream_refusals_total"


def run_claude(server, desk, *arguments, **options):
    return desk.run(
        *(NODE_PROGRAMS / "claude", "--permission-mode", "acceptEdits", "--print"),
        *arguments,
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_AUTH_TOKEN=API_KEY,
        ANTHROPIC_MODEL="steered",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        DISABLE_AUTOUPDATER="1",
        **options,
    )


@pytest.fixture
def claude(steered, desk):
    return partial(run_claude, steered, desk)


def test_a_pasted_image_and_one_that_it_reads_reach_the_model(seeing, desk):
    """On its standard input, a message has the form that pasting gives it."""
    (desk.project / "shot.png").write_bytes(png(2, 160, 160))
    pasted = [anthropic_part(png(1, 96, 64)), {"type": "text", "text": "Compare them"}]
    message = {"type": "user", "message": {"role": "user", "content": pasted}}
    script = {
        "Compare them": calling("Read", file_path=desk.project / "shot.png"),
        "<tool_response>": replying("They differ."),
    }
    formats = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    with seeing.answering(script) as prompts:
        output = run_claude(seeing, desk, *formats, typed=json.dumps(message) + "\n")
        images = re.findall(r"(?:<\|image_pad\|>)+", prompts()[-1])
    assert json.loads(output.splitlines()[-1])["result"] == "They differ."
    assert [each.count("image_pad") for each in images] == [3 * 2, 5 * 5]


def test_it_edits_a_file_after_reading_an_image(steered, desk, claude):
    note, image = desk.project / "note.txt", desk.project / "dot.png"
    note.write_text("colour = red\n")
    image.write_bytes(base64.b64decode(ONE_PIXEL_PNG))
    script = {
        "Make it blue": calling("Read", file_path=image),
        '"image" is left out': calling("Read", file_path=note),
        "colour = red": calling(
            "Edit", file_path=note, old_string="red", new_string="blue"
        ),
        "has been updated": replying("It is blue now."),
    }
    with steered.answering(script) as prompts:
        assert claude("Make it blue").strip() == "It is blue now."
        assert not any("billing" in prompt for prompt in prompts())
        first, *_, last = prompts()
    assert note.read_text() == "colour = blue\n"
    assert last.startswith(first), (
        "a later turn should find the first one's prompt cached"
    )


def test_it_writes_a_long_file(steered, desk, claude):
    file, text = desk.project / "ferries.py", file_of_2000_tokens(steered)
    script = {
        "List the ferries": calling("Write", file_path=file, content=text),
        "File created": replying("Listed."),
    }
    with steered.answering(script):
        assert claude("List the ferries").strip() == "Listed."
    assert file.read_text() == text


def test_it_runs_nothing_if_a_long_call_is_cut_off(steered, desk, claude):
    file, text = desk.project / "ferries.py", file_of_2000_tokens(steered)
    script = {
        "List the ferries": cut_off(calling("Write", file_path=file, content=text)),
        "token limit": replying("It is too long."),
        "<tool_response>": replying("It is too long."),
    }
    with steered.answering(script):
        assert claude("List the ferries").strip() == "It is too long."
    assert list(desk.project.iterdir()) == []


def test_it_recovers_from_a_full_context(steered, desk, claude):
    """Only the refusal can make it compact.

    It takes the context for far larger than it is.
    """
    chapters = [desk.project / f"chapter{number}.txt" for number in range(8)]
    verdict = desk.project / "verdict.txt"
    steps = [calling("Read", file_path=chapter) for chapter in chapters]
    steps.append(calling("Write", file_path=verdict, content="A ferry."))
    script = {
        "Read the book": steps[0],
        "create a detailed summary": replying(
            "<summary>So far it is about a ferry.</summary>"
        ),
        "File created": replying("Finished."),
    }
    for number, chapter in enumerate(chapters):
        chapter.write_text(
            "The ferry leaves the harbour at dawn, and returns at dusk.\n" * 250
            + f"END-{number}\n"
        )
        script[f"END-{number}"] = steps[number + 1]
    refusals = steered.metric(REFUSALS, status="400")

    with steered.answering(script) as prompts:
        assert claude("Read the book").strip() == "Finished."
        assert "So far it is about a ferry." in prompts()[-1]
    assert verdict.read_text() == "A ferry."
    eventually(lambda: steered.metric(REFUSALS, status="400") > refusals)
