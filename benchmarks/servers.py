"""drystream and vLLM's own server, set up so that only their serving paths differ."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager

import psutil

from benchmarks.load import AS_SHIPPED
from tests.support.models import SMOL
from tests.support.server import ENVIRONMENT, Endpoint, Server, eventually, kill_all

# The choices that drystream makes for vLLM on a CPU.
SAME_ENGINE = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "OMP_NUM_THREADS": str(max(psutil.cpu_count(logical=False) - 1, 1)),
}


@contextmanager
def drystream(model=SMOL):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, "--model", model, environment=AS_SHIPPED)
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def bare_vllm(model=SMOL):
    endpoint = Endpoint(".")
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server"]
    command += ["--model", str(model), "--dtype", "float32", "--enforce-eager"]
    command += ["--host", "127.0.0.1", "--port", str(endpoint.port)]
    endpoint.process = psutil.Popen(
        command,
        env=ENVIRONMENT | SAME_ENGINE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        eventually(lambda: endpoint.health() == 200, 400, pause=0.5)
        yield endpoint
    finally:
        kill_all(processes_of(endpoint))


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
