"""drystream and vLLM's own server, set up so that only their serving paths differ."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.load import AS_SHIPPED
from drystream.config.settings import has_cpu_build
from harness.servers.server import (
    ENVIRONMENT,
    FIRST_START_SECONDS,
    Endpoint,
    Server,
    eventually,
    kill_all,
)
from harness.tiny_models.models import SMOL

# The choices that drystream makes for vLLM on a CPU.
SAME_ENGINE = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCH_COMPILE_DISABLE": "1",
    "OMP_NUM_THREADS": str(max(psutil.cpu_count(logical=False) - 1, 1)),
}


@contextmanager
def drystream(model=SMOL, *flags):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, "--model", model, *flags, environment=AS_SHIPPED)
        try:
            yield server
        finally:
            server.stop()


def bare_vllm(model=SMOL, *flags):
    flags = ["--dtype", "float32", "--enforce-eager", *flags]
    return vllm_serve(model, flags, SAME_ENGINE)


@contextmanager
def vllm_serve(model, flags, variables, log=Path(os.devnull)):
    if has_cpu_build():  # its `vllm` command fails
        command = ["vllm.entrypoints.openai.api_server", "--model", str(model)]
    else:
        command = ["vllm.entrypoints.cli.main", "serve", str(model)]
    endpoint = Endpoint(".")
    command += ["--host", "127.0.0.1", "--port", str(endpoint.port), *flags]
    # As in an active environment: without `ninja`, vLLM would leave FlashInfer out.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with log.open("w") as output:
        endpoint.process = psutil.Popen(
            [sys.executable, "-m", *command],
            env=ENVIRONMENT | {"VLLM_HOST_IP": "127.0.0.1", "PATH": path} | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def is_ready():
        assert endpoint.process.poll() is None, log.read_text()[-3000:]
        return endpoint.health() == 200

    try:
        eventually(is_ready, FIRST_START_SECONDS, pause=0.5)
        yield endpoint
    finally:
        with suppress(psutil.NoSuchProcess):
            processes = processes_of(endpoint)
            kill_all(processes)
            psutil.wait_procs(processes, timeout=30)  # until then they hold the GPU


def processes_of(endpoint):
    root = psutil.Process(endpoint.process.pid)
    return [root, *root.children(recursive=True)]


@contextmanager
def frozen(endpoint):
    processes = processes_of(endpoint)
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()
