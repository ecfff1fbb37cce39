import json
from pathlib import Path

import pytest

from tests.clients.conftest import API_KEY, PYTHON_PROGRAMS, calling, replying


@pytest.mark.parametrize("manner", ["whole", "streamed"])
def test_it_edits_a_file_and_gets_a_typed_result(steered, desk, manner):
    (desk.project / "note.txt").write_text("colour = red\n")
    script = {
        "Make it blue": calling("replace_text", path="note.txt", old="red", new="blue"),
        "The text was replaced.": replying('{"edited": ["note.txt"]}'),
    }
    with steered.answering(script):
        output = desk.run(
            *(
                PYTHON_PROGRAMS / "python",
                Path(__file__).with_name("agent.py"),
                "Make it blue",
                manner,
            ),
            OPENAI_BASE_URL=f"{steered.url}/v1",
            OPENAI_API_KEY=API_KEY,
            OPENAI_AGENTS_DISABLE_TRACING="1",
        )
    assert json.loads(output) == {"edited": ["note.txt"]}
    assert (desk.project / "note.txt").read_text() == "colour = blue\n"
