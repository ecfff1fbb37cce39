import random

import numpy as np
import pytest

from drystream.model.cpu_build.sampler.dry import CpuDry
from drystream.model.cpu_build.sampler.history_matrix import Histories
from drystream.model.sampler.dry.settings import DrySettings
from harness.references import plain_dry


@pytest.fixture(scope="module")
def start():
    """Puts a request in a row that others have used.

    Returns a function for its penalties.
    """
    histories = Histories(2, 40_000)
    dry = CpuDry(histories, 200)

    def start(prompt, output, arguments):
        histories.assign(1, np.array(prompt, np.int32), output)
        dry.assign(1, DrySettings.parse(arguments, len(prompt)))

        def penalties():
            histories.sync()
            return {
                line["token"]: line["penalty"]
                for line in dry.penalties(np.array([1]))
                if line["row"] == 1
            }

        return penalties

    return start


@pytest.mark.parametrize("scope", ["all", "reply"])
@pytest.mark.parametrize("seed", range(10))
def test_kernel_equals_the_plain_rule_as_output_grows(start, seed, scope):
    rng = random.Random(seed)
    for _ in range(60):
        tokens, arguments, output = (
            plain_dry.random_history(rng, 400),
            plain_dry.random_arguments(rng),
            [],
        )
        if scope == "reply":
            arguments |= plain_dry.random_scope(rng, len(tokens))
        prompt = tokens[: rng.randint(1, len(tokens))]
        penalties = start(prompt, output, arguments)
        for growth in (0, 1, 1, 300):
            output += tokens[len(prompt) + len(output) :][:growth]
            assert penalties() == pytest.approx(
                plain_dry.penalties(prompt + output, arguments), rel=1e-5
            )


def test_tokens_that_vllm_takes_back_are_forgotten(start):
    output = [1, 2, 3, 4, 5, 1, 2]
    penalties = start([5], output, {"dry_multiplier": 1})
    assert penalties() == pytest.approx({3: 1.75})
    output[2:] = [1, 2]
    assert penalties() == {1: 1}


REPLY = {"dry_multiplier": 1, "dry_base": 2, "dry_scope": "reply"}
REPLY |= {
    "dry_section_markers": [90],
    "dry_call_openers": [[91, 92]],
    "dry_call_closers": [93],
}
LINE = list(range(10, 20))


@pytest.mark.parametrize(
    ("prompt", "output", "expected"),
    [
        pytest.param([1, 2, 3, 4, 5], [1, 2, 3], {}, id="a quotation"),
        pytest.param([1, 2, 3, 4, 5], [1, 2, 3, 4, 6, 1, 2, 3], {}, id="a second one"),
        pytest.param([0], [1, 2, 3, 4, 1, 2, 3], {4: 2}, id="a repeat"),
        pytest.param(
            [3, 4, 0],
            [1, 2, 3, 4, 1, 2, 3],
            {4: 1},
            id="a repeat that ends in a quotation",
        ),
        pytest.param(
            [0], [1, 2, 3, 4, 90, 1, 2, 3], {}, id="the answer quotes the thought"
        ),
        pytest.param([0], [91, 92, 1, 2, 3, 4, 1, 2, 3], {}, id="in a call"),
        pytest.param(
            [0], [91, 92, 90, 1, 2, 3, 4, 1, 2, 3], {}, id="a marker in a call is data"
        ),
        pytest.param([0], [91, 92, 93, 1, 2, 3, 4, 1, 2, 3], {4: 2}, id="after a call"),
        pytest.param(
            [91, 92], [1, 2, 3, 4, 1, 2, 3], {4: 2}, id="an opener in the prompt"
        ),
    ],
)
def test_what_the_reply_scope_penalises(start, prompt, output, expected):
    assert start(prompt, output, REPLY)() == pytest.approx(expected)


def test_a_quoted_line_may_be_written_five_times_in_a_row_and_no_more(start):
    output, cycle = [], [*LINE, 9]
    penalties = start([9, *cycle, 0], output, REPLY | {"dry_sequence_breakers": [9]})
    for token in cycle * 5:
        assert penalties() == {}
        output.append(token)
    assert penalties()[LINE[0]] > 1e6


def test_a_quotation_counts_from_beyond_the_window_and_past_the_longest_penalty(start):
    passage = list(range(100, 190)) * 2
    arguments = REPLY | {"dry_base": 40, "dry_penalty_last_n": 400}
    assert (
        start([*passage, 7] + [0] * 500, [*passage, 7, 1, *passage], arguments)().get(7)
        is None
    )
    assert start(
        [*passage[3:], 7] + [0] * 500, [*passage, 7, 1, *passage], arguments
    )()[7] == pytest.approx(40)


def test_colliding_keys_do_not_pass_for_matches(start):
    tokens, arguments = (
        random.Random(0).choices(range(200), k=40_000),
        {"dry_multiplier": 1},
    )
    for end in range(39_990, 40_000):
        assert start(tokens[:end], [], arguments)() == pytest.approx(
            plain_dry.penalties(tokens[:end], arguments)
        )


def test_the_penalty_stays_finite(start):
    assert start([3] * 900, [], {"dry_multiplier": 1e38, "dry_base": 1e38})() == {
        3: 1e30
    }


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"dry_multiplier": float("nan")}, "dry_multiplier"),
        ({"dry_multiplier": "0.8"}, "dry_multiplier"),
        ({"dry_multiplier": 1, "dry_base": 0.5}, "dry_base"),
        ({"dry_allowed_length": 1.5}, "dry_allowed_length"),
        ({"dry_penalty_last_n": -2}, "dry_penalty_last_n"),
        ({"dry_sequence_breakers": ["\n"]}, "dry_sequence_breakers"),
        ({"dry_sequence_breakers": [[]]}, "dry_sequence_breakers"),
        ({"dry_sequence_breakers": [2**40]}, "dry_sequence_breakers"),
        ({"dry_breaker_table": "text"}, "dry_breaker_table"),
        ({"dry_scope": "answer"}, "dry_scope"),
        ({"dry_scope": ["reply"]}, "dry_scope"),
        ({"dry_call_openers": [1]}, "dry_call_openers"),
        ({"dry_scope": "reply", "dry_reply_start": -1}, "dry_reply_start"),
        ({"dry_scope": "reply", "dry_call_closers": [[1] * 31]}, "dry_call_closers"),
        (
            {"dry_scope": "reply", "dry_section_markers": list(range(9))},
            "dry_section_markers",
        ),
        ({"dry_multipler": 1}, "dry_multipler"),
    ],
)
def test_bad_extra_args_are_refused_by_name(arguments, named):
    with pytest.raises(ValueError, match=named):
        DrySettings.parse(arguments)
