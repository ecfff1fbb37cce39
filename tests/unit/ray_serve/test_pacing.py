import asyncio

from drystream.ray_serve.pacing import Pacer


def paced(test):
    async def run():
        pacer = Pacer()
        await pacer.listen("127.0.0.1")
        try:
            await test(pacer)
        finally:
            pacer.transport.close()

    return lambda: asyncio.run(run())


async def is_held(reader):
    """Whether a stream would have to wait. Returns its wait too."""
    turn = asyncio.create_task(reader.wait_for_turn())
    await asyncio.sleep(0)
    return not turn.done(), turn


async def deliver(receipt):
    receipt.send()
    await asyncio.sleep(0.02)


def send(reader, count):
    return [receipt for _ in range(count) if (receipt := reader.count_chunk())]


@paced
async def test_streams_are_held_only_while_their_own_gateway_is_behind(pacer):
    slow, other = pacer.reader("slow"), pacer.reader("other")
    first, *_, last = send(slow, 80)
    assert not (await is_held(slow))[0], "with no receipt ever, there may be a firewall"
    await deliver(first)
    held, turn = await is_held(slow)
    assert held
    assert not (await is_held(other))[0]
    await deliver(last)
    assert turn.done()
    assert not (await is_held(pacer.reader("slow")))[0]


@paced
async def test_a_lost_receipt_holds_nothing_for_long(pacer):
    reader = pacer.reader("gateway")
    await deliver(send(reader, 80)[0])
    turns = [await is_held(reader) for _ in range(40)]
    assert all(held for held, _ in turns)
    turns[0][1].cancel()
    await asyncio.wait_for(asyncio.gather(*(turn for _, turn in turns[1:])), 10)
