"""Where this environment's own vLLM runs, and a server on it."""

import torch

from drystream.config.settings import has_cpu_build
from harness.servers import gpu_build
from harness.servers.server import FIRST_START_SECONDS, Server

ON_GPU = not has_cpu_build() and torch.cuda.is_available()
IS_INTERPRETED = not has_cpu_build() and not ON_GPU
"""The GPU build with no GPU. Triton's interpreter runs it, one row at a time."""
# Left alone, vLLM would divide a whole card into millions of a tiny model's blocks.
# A size in bytes or blocks would turn off the way in which it usually measures memory.
SMALL_CACHE = ("--engine-arg", "gpu_memory_utilization=0.2") if ON_GPU else ()


def start_server(folder, *flags, **options):
    start = gpu_build.server if IS_INTERPRETED else Server
    server = start(folder, *flags, wait=False, **options)
    server.wait_until_ready(FIRST_START_SECONDS)
    return server
