"""Real clients, as `scripts/install-clients` leaves them, against real servers.

The servers listen on loopback.
"""

import os
import subprocess
import time

import pytest

from harness.data import ROOT
from harness.servers.server import PUPPET, Server
from harness.tiny_models import family_models, vision
from tests.serving.conftest import smol  # noqa: F401

NODE_PROGRAMS = ROOT / ".clients/node_modules/.bin"
PYTHON_PROGRAMS = ROOT / ".clients/venv/bin"
API_KEY = "dummy-key"
CONTEXT = 32768


def _steered(folder):
    """Qwen3.5's template is the strictest about a history."""
    model = family_models.build("qwen3.5", folder / "model", context=CONTEXT)
    return Server(folder, *PUPPET, "--alias", "steered", model=model, api_key=API_KEY)


def _seeing(folder):
    model = vision.seeing(folder / "model", context=CONTEXT)
    return Server(folder, *PUPPET, "--alias", "steered", model=model, api_key=API_KEY)


@pytest.fixture
def steered(servers):
    yield from _knowing_every_field(servers.get("steered", _steered))


@pytest.fixture
def seeing(servers):
    yield from _knowing_every_field(servers.get("seeing", _seeing))


def _knowing_every_field(server):
    """Whatever a client sends must be known to the server."""
    yield server
    time.sleep(2)  # for the next export of the metrics
    assert server.metric("ray_drystream_warnings_total", kind="unknown") == 0


class Desk:
    """A user with an empty home, so that no client finds a real key or a setting."""

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "DO_NOT_TRACK": "1",
        }

    def run(self, *command, exit_status=0, typed="", **environment):
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.project,
            env=self.environment | environment,
            input=typed,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert result.returncode == exit_status, (
            result.stdout[-3000:] + result.stderr[-3000:]
        )
        return result.stdout


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def calling(name, thought="A tool will do it.", **arguments):
    """A call as Qwen3.5 writes it. Its prompt ends inside a thought."""
    parameters = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n"
        for key, value in arguments.items()
    )
    return [
        thought,
        "</think>",
        "\n\n",
        "<tool_call>",
        f"\n<function={name}>\n{parameters}</function>\n",
        "</tool_call>",
    ]


def replying(text):
    return ["That is all.", "</think>", "\n\n", text]


def file_of_2000_tokens(server):
    text = "".join(f'ferries["{number}"] = "at dawn"\n' for number in range(200))
    assert len(server.model.tokens([text])) > 2000
    return text


def cut_off(call):
    """The model ends its turn in the middle of the last value."""
    *before, body, _ = call
    return [*before, body[: len(body) // 2]]
