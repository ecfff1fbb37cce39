"""Token histories on the host, gathered from Python lists into a matrix."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]


class Histories:
    """A row for each request. Memory is committed only as far as a row is used."""

    def __init__(self, rows: int, max_length: int) -> None:
        self.tokens = np.zeros((rows, max_length + 1), np.int32)
        self.lengths = np.zeros(rows, np.int32)
        self._outputs: dict[int, tuple[int, list[int]]] = {}

    def assign(self, row: int, prompt: Ints, output: list[int]) -> None:
        """`output` is vLLM's own list, which it goes on changing."""
        self.tokens[row, : len(prompt)] = prompt
        self.lengths[row] = len(prompt)
        self._outputs[row] = (len(prompt), output)

    def release(self, row: int) -> None:
        self._outputs.pop(row, None)
        self.lengths[row] = 0

    def of(self, row: int) -> Ints:
        return self.tokens[row, : self.lengths[row]]

    def sync(self) -> None:
        # For one element, a memoryview is far cheaper than NumPy's indexing.
        tokens = self.tokens.data
        lengths = self.lengths.data
        for row, (start, output) in self._outputs.items():
            end = start + len(output)
            if end == lengths[row] + 1:
                tokens[row, end - 1] = output[-1]
            elif end != lengths[row]:
                self.tokens[row, start:end] = output
            lengths[row] = end
