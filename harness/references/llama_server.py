"""llama-server on the same float32 weights as vLLM.

conda-forge's `llama.cpp` package has the program.
"""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.references import to_gguf
from harness.servers.server import Endpoint, eventually

EXACT = ("-c", "4096", "-np", "1", "-ctk", "f32", "-ctv", "f32", "-fa", "off")


@contextmanager
def llama_server(program, arguments=EXACT):
    with tempfile.TemporaryDirectory() as folder:
        weights, endpoint = Path(folder, "smol.gguf"), Endpoint(folder)
        to_gguf.main(str(weights))
        command = [
            program,
            "-m",
            weights,
            "--host",
            "127.0.0.1",
            "--port",
            str(endpoint.port),
            *arguments,
        ]
        endpoint.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            eventually(lambda: endpoint.health() == 200, 120)
            yield endpoint
        finally:
            endpoint.process.kill()
            endpoint.process.wait()
