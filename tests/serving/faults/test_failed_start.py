"""A start that fails exits non-zero, with its cause in a line or two."""

import re
import socket
from itertools import chain

import pytest

from harness.servers import object_storage
from harness.servers.server import (
    Server,
    eventually,
    free_port,
    is_alive,
    kill_all,
    run_command,
)
from harness.tiny_models import models


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.pieces(tmp_path_factory.mktemp("model"))


def error_of(result):
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    lines = result.stderr[result.stderr.index("error: ") :].splitlines()
    assert len(lines) <= 2
    return lines[0]


def error_of_engine(folder, model, *flags):
    server = Server(folder, *flags, model=model, wait=False)
    try:
        assert server.process.wait(300) == 1
    finally:
        server.stop()
    assert "Traceback" not in server.output
    assert "The engine did not start.\nTraceback" in server.logs("replica_*")
    return server.output.splitlines()[-2]


def test_a_bad_breaker_fails_before_ray_starts(model):
    result = run_command(
        "serve", "--model", model.folder, "--dry-sequence-breaker", " Hello world"
    )
    assert (
        '" Hello world" must be exactly one token, but it is 2 tokens: " Hello"='
        in error_of(result)
    )
    assert "Starting Ray" not in result.stderr


@pytest.mark.parametrize("flag", ["--port", "--metrics-port"])
def test_a_port_in_use_fails_before_ray_starts(model, flag):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        flags = {"--model": model.folder, "--port": free_port(), flag: port}
        error = error_of(run_command("serve", *chain(*flags.items())))
    assert (f"127.0.0.1:{port}" in error, error.endswith(flag)) == (True, True)


@pytest.mark.full
def test_the_command_fails_if_ray_dies_while_the_model_loads(machine, model, tmp_path):
    server = Server(tmp_path, model=model, wait=False)
    try:
        eventually(lambda: "Loading" in server.output, 120)
        processes = server.descendants()
        kill_all(server.descendants("gcs_server --"))
        assert server.process.wait(30) == 1
    finally:
        server.stop()
    assert "error: Ray stopped unexpectedly" in server.output
    eventually(lambda: not any(map(is_alive, processes)))


def test_a_missing_compiler_is_named(model):
    result = run_command(
        "serve",
        "--model",
        model.folder,
        "--port",
        free_port(),
        environment={"CXX": "no-such-c++"},
    )
    assert "no-such-c++" in error_of(result)


@pytest.mark.full
def test_an_engine_that_cannot_start_says_why_and_the_other_models_are_served(
    machine, model, tmp_path
):
    entries = [
        "bad.engine_args.worker_extension_cls=pathlib.Path",
        "idle.scaling.model.min_replicas=0",
    ]
    server = Server(tmp_path, *(f"--models={entry}" for entry in entries), model=model)
    try:
        assert re.search(r"error: models\.bad: .* must extend drystream", server.output)
        assert "Traceback" not in server.output
        assert server.post("/tokenize", model="idle", content="Hello")[
            "tokens"
        ] == model.tokens([" Hello"])
        assert server.http.get("/health").json()["models"]["idle"] == "scaled to zero"
    finally:
        assert server.stop() == []


@pytest.fixture
def bucket():
    with object_storage.s3() as started:
        yield started


def greedy_tokens(folder, prompt, count):
    """By transformers, which is slow to import."""
    import torch
    from transformers import LlamaForCausalLM

    network = LlamaForCausalLM.from_pretrained(folder)
    tokens = network.generate(torch.tensor([prompt]), max_new_tokens=count)
    return tokens[0, len(prompt) :].tolist()


@pytest.mark.full
def test_a_context_too_long_is_told_the_size_that_fits_and_a_bucket_supplies_the_model(
    machine, model, bucket, tmp_path
):
    """The command prints the message of Serve's status, which KubeRay also shows.

    The second start loads from S3, which would otherwise cost a start of its own.
    """
    small_cache = ("--engine-arg", "num_gpu_blocks_override=3")
    error = error_of_engine(tmp_path, model, *small_cache)
    assert error.startswith("error: ctx_size 1024 does not fit the KV cache")
    assert "engine_args.num_gpu_blocks_override" in error
    fitting = int(re.search(r"set ctx_size to (\d+) or less", error)[1])
    url = bucket.upload(model.folder, "tiny")
    server = Server(
        tmp_path,
        *small_cache,
        *("--ctx-size", fitting, "--model", url),
        environment=bucket.variables | {"HF_ASSETS_CACHE": str(tmp_path / "cache")},
    )
    try:
        reply = server.post(
            "/completion", prompt=[300] * (fitting - 2), ignore_eos=True
        )
        assert reply["tokens_predicted"] == 2
        # This is the first request that the metrics have seen: the warm-up's are left
        # out.
        counted = eventually(
            lambda: server.metric("ray_vllm_prompt_tokens_total", model_name=url)
        )
        assert counted == fitting - 2

        prompt = [300, 301, 302]
        greedy = {"temperature": 0, "max_tokens": 12, "return_tokens": True}
        reply = server.post("/completion", prompt=prompt, **greedy)
        assert reply["tokens"] == greedy_tokens(model.folder, prompt, 12)
        assert reply["model"] == url
        assert not list(tmp_path.rglob("*.safetensors"))
    finally:
        server.stop()
