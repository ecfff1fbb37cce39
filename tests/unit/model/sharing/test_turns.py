"""The order in which vLLM takes the inputs of a pooling model."""

from contextlib import ExitStack

from drystream.core.messages import Lane
from drystream.core.sampling import LAST_PRIORITY
from drystream.model.sharing.turns import Turns

HEAVY, LIGHT = Lane(0, "heavy"), Lane(0, "light")


def test_a_key_passes_anothers_backlog_and_then_takes_turns_with_it():
    turns = Turns()
    with ExitStack() as waiting:
        with ExitStack() as served:
            for _ in range(50):
                served.enter_context(turns.of_an_input(HEAVY))
            backlog = [
                waiting.enter_context(turns.of_an_input(HEAVY)) for _ in range(50)
            ]
        light = [waiting.enter_context(turns.of_an_input(LIGHT)) for _ in range(3)]
    assert light[0] < backlog[0]
    assert light[1:] == backlog[:2]


def test_a_sooner_priority_goes_first_and_any_fits_in_64_bits():
    turns = Turns()
    with ExitStack() as waiting:
        numbers = [
            waiting.enter_context(turns.of_an_input(Lane(priority)))
            for priority in (-LAST_PRIORITY, -1, -1, 0, LAST_PRIORITY)
        ]
    assert numbers == sorted(set(numbers))
    assert all(abs(number) < 2**63 for number in numbers)
