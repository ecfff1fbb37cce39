import base64
import json

import pytest

from harness.data import ONE_PIXEL_PNG
from tests.clients.conftest import (
    API_KEY,
    CONTEXT,
    NODE_PROGRAMS,
    calling,
    cut_off,
    file_of_2000_tokens,
    replying,
)

CONFIG = """
model = "{model}"
model_provider = "drystream"
model_context_window = {context}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false

[model_providers.drystream]
name = "drystream"
base_url = "{url}/v1"
env_key = "DRYSTREAM_API_KEY"
"""


@pytest.fixture
def codex(steered, desk):
    def run(task, *flags, model="steered", exit_status=0):
        (desk.home / ".codex").mkdir(exist_ok=True)
        (desk.home / ".codex/config.toml").write_text(
            CONFIG.format(model=model, context=CONTEXT, url=steered.url)
        )
        # Its sandbox needs user namespaces, and the only commands are the ones that the
        # test dictates.
        flags += ("--skip-git-repo-check", "--sandbox", "danger-full-access")
        return desk.run(
            NODE_PROGRAMS / "codex",
            "exec",
            *flags,
            task,
            exit_status=exit_status,
            DRYSTREAM_API_KEY=API_KEY,
        )

    return run


def test_it_edits_a_file_and_sends_the_thought_back(steered, desk, codex):
    (desk.project / "note.txt").write_text("colour = red\n")
    command = "sed -i s/red/blue/ note.txt && cat note.txt"
    script = {
        "Make it blue": calling("exec_command", thought="Sed will do it.", cmd=command),
        "colour = blue": replying("It is blue now."),
    }
    with steered.answering(script) as prompts:
        assert codex("Make it blue").strip() == "It is blue now."
        assert "Sed will do it." in prompts()[-1]
    assert (desk.project / "note.txt").read_text() == "colour = blue\n"


def test_it_takes_a_patch_through_a_custom_tool(steered, desk, codex):
    """Codex offers `apply_patch` only to the models that it knows."""
    (desk.project / "note.txt").write_text("colour = red\n")
    patch = (
        "*** Begin Patch\n*** Update File: note.txt\n@@\n"
        "-colour = red\n+colour = blue\n*** End Patch"
    )
    script = {
        "Make it blue": calling("apply_patch", input=patch),
        "M note.txt": replying("Patched."),
    }
    with steered.answering(script):
        assert codex("Make it blue", model="gpt-5.5").strip() == "Patched."
    assert (desk.project / "note.txt").read_text() == "colour = blue\n"


def writing(tool, text):
    """Half of either would still write a file."""
    if tool == "exec_command":
        return calling(tool, cmd=f"cat > ferries.py <<'EOF'\n{text}EOF\necho Written")
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    patch = f"*** Begin Patch\n*** Add File: ferries.py\n{lines}*** End Patch"
    return calling(tool, input=patch)


each_tool = pytest.mark.parametrize(
    ("tool", "model"), [("exec_command", "steered"), ("apply_patch", "gpt-5.5")]
)


@each_tool
def test_it_writes_a_long_file(steered, desk, codex, tool, model):
    text = file_of_2000_tokens(steered)
    script = {
        "List the ferries": writing(tool, text),
        "<tool_response>": replying("So."),
    }
    with steered.answering(script):
        assert codex("List the ferries", model=model).strip() == "So."
    assert (desk.project / "ferries.py").read_text() == text


@each_tool
def test_it_runs_nothing_if_a_long_call_is_cut_off(steered, desk, codex, tool, model):
    call = cut_off(writing(tool, file_of_2000_tokens(steered)))
    no_retries = ("--config", "model_providers.drystream.stream_max_retries=1")
    with steered.answering({"List the ferries": call}):
        events = codex(
            "List the ferries", "--json", *no_retries, model=model, exit_status=1
        )
    assert "max_output_tokens" in events
    assert list(desk.project.iterdir()) == []


def test_it_runs_a_function_of_a_namespace_and_returns_an_image(steered, desk, codex):
    (desk.project / "dot.png").write_bytes(base64.b64decode(ONE_PIXEL_PNG))
    script = {
        "Look around": calling("get_goal"),
        '"goal":null': calling("view_image", path=desk.project / "dot.png"),
        '"input_image" is left out': replying("I cannot see it."),
    }
    with steered.answering(script):
        assert codex("Look around").strip() == "I cannot see it."


def test_its_output_schema_is_enforced(steered, desk, codex):
    schema = {
        "type": "object",
        "properties": {"colour": {"const": "blue"}},
        "required": ["colour"],
    }
    (desk.project / "schema.json").write_text(
        json.dumps(schema | {"additionalProperties": False})
    )
    with steered.answering({"Which colour": replying('{"colour": "red"}')}):
        assert json.loads(codex("Which colour", "--output-schema", "schema.json")) == {
            "colour": "blue"
        }


def test_it_recognises_a_full_context(codex):
    assert "ran out of room in the model's context window" in codex(
        "a " * CONTEXT, "--json", exit_status=1
    )
