"""`drystream serve` with a clock for an engine, to load the gateway as a GPU would."""

import asyncio
import time

from drystream.core.messages import Chunk
from drystream.model.deployment import ModelDeployment

STEP_SECONDS = 0.01


class _Clock:
    """Each step gives every job a token. As in vLLM, unread steps are merged."""

    dead = False

    def __init__(self):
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
                tokens = [1000 + index % 1000 for index in range(sent, due)]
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
        return _Clock()


if __name__ == "__main__":
    import drystream.app
    from benchmarks import token_source
    from drystream.cli import app

    drystream.app.ModelDeployment = token_source.TokenSource
    app()
