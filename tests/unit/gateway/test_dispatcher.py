"""What the dispatcher sends a replica, by what that answers."""

import asyncio
from array import array
from dataclasses import replace
from unittest.mock import Mock

import pytest

from drystream.config import LiveConfig
from drystream.core.image_files import MissingFilesError
from drystream.core.messages import Chunk, Image, Lane
from drystream.errors import ServerError
from drystream.gateway.generation.dispatcher import Dispatcher
from drystream.gateway.generation.queue import Queue, Ticket
from drystream.gateway.models.backend import CallContext
from tests.unit.conftest import chat_job


def dispatchers(replica, count):
    backend = Mock(engine_requests=lambda *_: replica)
    context = CallContext(backend, Queue(), Mock(), LiveConfig(), "", 0)
    return [
        Dispatcher(context, "", Ticket(context.queue, Lane())) for _ in range(count)
    ]


def test_only_a_missing_file_is_sent_and_only_for_one_choice(tiny):
    images = [Image(name, "", (1,), array("i"), name.encode()) for name in "ab"]
    job = replace(chat_job(tiny["pieces"]), images=images)
    received = []

    async def replica(job):
        await asyncio.sleep(0)
        received.extend(image.file for image in job.images if image.file)
        if b"b" not in received:
            raise MissingFilesError("b")
        yield Chunk([])

    async def start_all():
        await asyncio.gather(*(each.start(job) for each in dispatchers(replica, 8)))

    asyncio.run(start_all())
    assert received == [b"b"]


def test_a_job_that_is_always_handed_back_ends_in_an_error(tiny):
    async def replica(_):
        yield Chunk([])
        yield Chunk([], is_paused=True)

    async def keep_trying():
        (dispatcher,) = dispatchers(replica, 1)
        for _ in range(10):
            await dispatcher.result_of(chat_job(tiny["pieces"]))

    with pytest.raises(ServerError, match="handing the request back"):
        asyncio.run(keep_trying())
