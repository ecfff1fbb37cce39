import pytest

from drystream.model.sharing.pace import Pace


@pytest.mark.parametrize(
    ("fixed_seconds", "seconds_per_token", "expected"),
    [
        pytest.param(0.01, 0.00003, 8192, id="a GPU"),
        pytest.param(0, 0.002, 500, id="a CPU"),
        pytest.param(0, 0.01, 128, id="a slow CPU"),
        pytest.param(1, 0.00003, 8192, id="offloaded weights"),
    ],
)
def test_the_size_at_which_steps_settle(fixed_seconds, seconds_per_token, expected):
    pace = Pace(block_size=16, most=8192)
    pace.note_step(1, 0, fixed_seconds + seconds_per_token)
    for _ in range(10):
        tokens = pace.prompt_tokens
        pace.note_step(tokens, tokens, fixed_seconds + tokens * seconds_per_token)
    assert pace.prompt_tokens == pytest.approx(expected, abs=1)
