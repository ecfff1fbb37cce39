import asyncio
from contextlib import AsyncExitStack

import pytest

from drystream.core.messages import Lane
from drystream.model.sharing.places import Places


@pytest.mark.parametrize(
    ("held", "claimant", "is_owed"),
    [
        ({(0, "a"): 8}, (0, "a"), False),
        ({(0, "a"): 8}, (0, "b"), True),
        ({(0, "a"): 8, (0, "b"): 3}, (0, "b"), True),
        ({(0, "a"): 8, (0, "b"): 4}, (0, "b"), False),
        ({(0, "a"): 8}, (1, "b"), False),
        ({(1, "a"): 8, (0, "b"): 7}, (0, "b"), True),
        ({(1, "a"): 8}, (0, "a"), True),
        ({(2, "a"): 8, (1, "a"): 8}, (0, "a"), False),
        ({(2, "a"): 8, (1, "a"): 8}, (0, "b"), True),
    ],
)
def test_who_is_owed_one_of_eight_places(held, claimant, is_owed):
    async def check():
        places = Places()
        async with AsyncExitStack() as stack:
            for lane, count in held.items():
                for _ in range(count):
                    await stack.enter_async_context(places.held_by(Lane(*lane)))
            assert places.owes_one_to(Lane(*claimant), 8) == is_owed
        assert not places

    asyncio.run(check())
