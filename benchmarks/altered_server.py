"""`drystream serve` with parts replaced. The first argument names them.

    python -m benchmarks.altered_server clock,unlinked serve ...

`clock` puts a clock in place of the engine, to load the gateway as a GPU would. With
`unlinked` no replica offers a link, so Serve's own transport carries every call.
"""

import asyncio
import sys
import time

from ray.serve._private.constants import DEFAULT_REQUEST_ROUTER_PATH
from tokenizers import Tokenizer

from benchmarks.common import PROSE
from drystream import app, cli
from drystream.core.messages import Chunk
from drystream.gateway.deployment import GatewayDeployment
from drystream.model.deployment import ModelDeployment
from drystream.resolver.deployment import ResolverDeployment

STEP_SECONDS = 0.01


class _Clock:
    """Each step gives every job a token of prose. As in vLLM, unread ones merge."""

    dead = False

    def __init__(self, tokens):
        self._tokens = tokens
        self._step = asyncio.Event()
        self._ticking = asyncio.create_task(self._tick())

    async def _tick(self):
        while True:
            await asyncio.sleep(STEP_SECONDS - time.monotonic() % STEP_SECONDS + 0.001)
            self._step.set()
            self._step.clear()

    async def generate(self, job, request_id):
        yield Chunk([])
        first_step = time.monotonic() // STEP_SECONDS
        wanted = job.sampling.max_tokens
        sent = 0
        while sent < wanted:
            due = min(int(time.monotonic() // STEP_SECONDS - first_step), wanted)
            if due > sent:
                tokens = self._tokens[sent:due]
                sent = due
                yield Chunk(tokens, last=sent == wanted)
            else:
                await self._step.wait()

    async def kill_when_frozen(self):
        pass

    def shutdown(self):
        self._ticking.cancel()


class TokenSource(ModelDeployment):
    async def _start_engine(self, config):
        tokenizer = Tokenizer.from_file(f"{config.model}/tokenizer.json")
        return _Clock(tokenizer.encode(PROSE[:200_000]).ids)


class _Unlinked:
    async def record_replica_metadata(self):
        return {}


def _unlinked(deployment):
    return type(deployment.__name__, (_Unlinked, deployment), {})


def program(*alterations):
    return [sys.executable, "-m", __name__, ",".join(alterations)]


def main():
    alterations = sys.argv.pop(1).split(",")
    if "clock" in alterations:
        app.ModelDeployment = TokenSource
    if "unlinked" in alterations:
        app.LeastBusyRouter = DEFAULT_REQUEST_ROUTER_PATH
        app.GatewayDeployment = _unlinked(GatewayDeployment)
        app.ResolverDeployment = _unlinked(ResolverDeployment)
        app.ModelDeployment = _unlinked(app.ModelDeployment)
    cli.app()


if __name__ == "__main__":
    # Under its own name, so that the replicas can import its classes.
    from benchmarks import altered_server

    altered_server.main()
