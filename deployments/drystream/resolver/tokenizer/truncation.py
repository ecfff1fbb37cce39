"""Cuts a prompt that its client has asked to have cut."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from drystream.core.messages import Prompt

_USUAL_TOKEN_CHARACTERS = 4


class Frame(NamedTuple):
    """How many tokens the tokenizer has put before a text, and after it."""

    before: int = 0
    after: int = 0

    def around(self, tokens: list[int], text: list[int]) -> list[int]:
        """`tokens`, with another text in the frame."""
        return tokens[: self.before] + text + tokens[len(tokens) - self.after :]


def cut(tokens: list[int], length: int, keeps_end: bool, frame: Frame) -> list[int]:
    """The frame stays if there is room for it, as a model needs its begin token."""
    if len(tokens) <= length:
        return tokens
    if sum(frame) > length:
        frame = Frame()
    room = length - sum(frame)
    start = len(tokens) - frame.after - room if keeps_end else frame.before
    return frame.around(tokens, tokens[start : start + room])


def encode_ending(
    prompt: Prompt, encode: Callable[[str], Iterable[int]], most: int
) -> list[int]:
    """Encodes from the end, and may stop once it has more than `most` tokens.

    The first few may then differ from those of the whole text.
    """
    backwards: list[int] = []
    for part in reversed(prompt):
        if len(backwards) > most:
            break
        if isinstance(part, int):
            backwards.append(part)
        else:
            backwards += reversed(_encode_end_of_text(part, encode, most))
    return backwards[::-1]


def _encode_end_of_text(
    text: str, encode: Callable[[str], Iterable[int]], most: int
) -> list[int]:
    characters = most * _USUAL_TOKEN_CHARACTERS
    while True:
        tokens = list(encode(text[-characters:]))
        if len(tokens) > most or characters >= len(text):
            return tokens
        characters *= 2
