"""A start that fails exits non-zero, with its cause in a line or two."""

import socket

import pytest

from drystream.cli.progress import logged_engine_error
from tests.support import models
from tests.support.server import Server, free_port, run_command


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.pieces(tmp_path_factory.mktemp("model"))


def error_of(result):
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    lines = result.stderr[result.stderr.index("error: ") :].splitlines()
    assert len(lines) <= 2
    return lines[0]


def test_a_bad_breaker_fails_before_ray_starts(model):
    result = run_command("serve", "--model", model.folder, "--dry-sequence-breaker", " Hello world")
    assert '" Hello world" must be exactly one token, but it is 2 tokens: " Hello"=' in error_of(result)
    assert "Starting Ray" not in result.stderr


def test_a_port_in_use_fails_before_ray_starts(model):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"127.0.0.1:{port}" in error_of(run_command("serve", "--model", model.folder, "--port", port))


def test_a_missing_compiler_is_named(model):
    result = run_command("serve", "--model", model.folder, "--port", free_port(), environment={"CXX": "no-such-c++"})
    assert "no-such-c++" in error_of(result)


def test_the_engines_own_error_is_told_from_serves_echo_of_it(tmp_path):
    (tmp_path / "worker-1.err").write_text("RuntimeError: Traceback (most recent call last):\n")
    assert logged_engine_error(tmp_path) is None
    (tmp_path / "worker-0.out").write_text("(EngineCore pid=7) ERROR [core.py:1] ValueError: too small\n")
    assert logged_engine_error(tmp_path) == "vLLM did not start: ValueError: too small"


@pytest.mark.full
@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--engine-arg", "max_num_seq=2", "did you mean max_num_seqs?"),
        ("--speculative-config", '{"method": "ngram", "num_speculative_tokens": 2}', "cannot combine speculation"),
        ("--engine-arg", "num_gpu_blocks_override=2", "KV cache"),  # raised in the engine's own process
    ],
)
def test_an_engine_that_cannot_start_says_why(machine, model, tmp_path, flag, value, cause):
    server = Server(tmp_path, flag, value, model=model, wait=False)
    try:
        assert server.process.wait(300) == 1
    finally:
        server.stop()
    assert "Traceback" not in server.output
    assert cause in server.output.splitlines()[-2]
