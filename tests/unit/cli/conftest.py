import shlex
from typing import NamedTuple

import pytest
import yaml
from typer.testing import CliRunner

from drystream.cli import app


class Checked(NamedTuple):
    passed: bool
    output: str
    messages: str

    @property
    def settings(self):
        assert self.passed, self.messages
        return yaml.safe_load(self.output)


@pytest.fixture
def check(tiny):
    """Runs `drystream check MODEL FLAGS --print config`."""

    def run(flags, model=tiny["qwen3"].folder, form="config", command="check"):
        words = [command, *[str(model)] * bool(model), *shlex.split(flags)]
        words += ["--print", form] * bool(form)
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        return Checked(result.exit_code == 0, result.stdout, result.stderr)

    return run
