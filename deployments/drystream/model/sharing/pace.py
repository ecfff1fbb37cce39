"""Keeps a step short, since a new request has to wait for the one under way."""

_STEP_SECONDS = 1.0
_FEWEST_TOKENS = 128
# Where even a tiny step is slow, as with offloaded weights, smaller steps save nothing.
_TINY_STEP_TOKENS = 8
_TINY_STEPS_IN_A_STEP = 4


class Pace:
    """Learns how many prompt tokens fit in a step. On most GPUs, that is `most`."""

    def __init__(self, block_size: int, most: int) -> None:
        # A recurrent layer reads a prompt only in whole blocks.
        self._fewest = min(max(_FEWEST_TOKENS, block_size), most)
        self._most = most
        self._target = _STEP_SECONDS
        self.prompt_tokens = self._fewest
        self.is_slow = False
        """The last step took over half of the time that a step may take."""

    def note_step(self, tokens: int, prompt_tokens: int, seconds: float) -> None:
        if 0 < tokens <= _TINY_STEP_TOKENS:
            self._target = max(_STEP_SECONDS, _TINY_STEPS_IN_A_STEP * seconds)
        self.is_slow = seconds > self._target / 2
        says_little = prompt_tokens < self.prompt_tokens / 2 and seconds <= self._target
        if says_little or not seconds:
            return
        fitting = int(prompt_tokens * self._target / seconds)
        allowed = min(fitting, 2 * self.prompt_tokens, self._most)
        self.prompt_tokens = max(allowed, self._fewest)
