"""`dry_trace`: what DRY did at each token of one choice, and where in the reply's text that token stands."""

import codecs
from array import array
from collections import deque
from collections.abc import Sequence

from drystream.messages import Json, Repeat

_LONGEST_SHOWN_REPEAT = 64


class Ruler:
    """Notes which characters of a text each token wrote."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.characters = 0
        self.spans: dict[int, range] = {}
        """By the token's position in the reply."""

    def skip(self, text: bytes) -> None:
        self.characters += len(self._decoder.decode(text))

    def write(self, text: bytes, position: int) -> None:
        start = self.spans[position].start if position in self.spans else self.characters
        self.skip(text)
        self.spans[position] = range(start, self.characters)

    def end_text(self, unsent_spaces: int) -> None:
        """The next thought follows on, without the whitespace that ended this one."""
        self.characters += len(self._decoder.decode(b"", final=True)) - unsent_spaces


class Trace:
    def __init__(self, prompt: "array[int]", pieces: Sequence[bytes]) -> None:
        self.answer = Ruler()
        self.reasoning = Ruler()
        self._history = prompt[:]
        self._prompt_length = len(prompt)
        self._pieces = pieces
        self._waiting: deque[tuple[int, list[Repeat]]] = deque()

    def add(self, tokens: list[int], repeats: dict[int, list[Repeat]]) -> None:
        self._history.extend(tokens)
        count = len(self._history) - self._prompt_length
        self._waiting.extend(entry for entry in repeats.items() if entry[0] < count)

    def release(self, held_from: int | None) -> list[Json]:
        """A token that a parser still holds has no place in the text yet, so its entry waits."""
        entries = []
        while self._waiting and (held_from is None or self._waiting[0][0] < held_from):
            entries.append(self._entry(*self._waiting.popleft()))
        return entries

    def _entry(self, position: int, repeats: list[Repeat]) -> Json:
        return {
            "position": self._prompt_length + position,
            "id": self._history[self._prompt_length + position],
            **self._place(position),
            "candidates": [self._candidate(repeat) for repeat in repeats],
        }

    def _place(self, position: int) -> Json:
        for part, ruler in (("answer", self.answer), ("reasoning", self.reasoning)):
            if (span := ruler.spans.get(position)) is not None:
                return {"part": part, "text_offset": span.start, "text_length": len(span)}
        return {"part": None, "text_offset": None, "text_length": None}

    def _candidate(self, repeat: Repeat) -> Json:
        shown = min(repeat.match_length, _LONGEST_SHOWN_REPEAT)
        return {
            "id": repeat.token,
            "token": self._spell([repeat.token]),
            "penalty": repeat.penalty,
            "match_length": repeat.match_length,
            "quoted_length": repeat.quoted_length,
            "position": repeat.position,
            "repeat": self._spell(self._history[repeat.position - shown : repeat.position]),
        }

    def _spell(self, tokens: Sequence[int]) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")
