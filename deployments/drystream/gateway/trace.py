"""`dry_trace`: what DRY did at each token of one choice, and where in the reply's text that token stands."""

import codecs
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from drystream.messages import Json, Repeat

_LONGEST_SHOWN_REPEAT = 64


class Ruler:
    """Notes which characters of a text each token wrote."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.characters = 0
        self.trailing_spaces = 0
        """These last characters are cut if the text ends here."""
        self.spans: dict[int, range] = {}
        """By the token's position in the reply."""

    def skip(self, text: bytes) -> None:
        self.characters += len(self._decoder.decode(text))

    def write(self, text: bytes, position: int) -> None:
        start = (
            self.spans[position].start if position in self.spans else self.characters
        )
        self.skip(text)
        self.spans[position] = range(start, self.characters)

    def may_cut(self, position: int) -> bool:
        span = self.spans.get(position)
        return span is not None and span.stop > self.characters - self.trailing_spaces

    def end_text(self) -> None:
        """The next thought follows on, without the whitespace that ended this one."""
        end = self.characters - self.trailing_spaces
        for position in takewhile(self.may_cut, reversed(self.spans)):
            self.spans[position] = range(min(self.spans[position].start, end), end)
        self.characters = end + len(self._decoder.decode(b"", final=True))
        self.trailing_spaces = 0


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
        """An entry waits until its token's place in the text is certain."""
        entries = []
        while self._waiting:
            position = self._waiting[0][0]
            if (
                held_from is not None and position >= held_from
            ) or self.reasoning.may_cut(position):
                break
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
                return {
                    "part": part,
                    "text_offset": span.start,
                    "text_length": len(span),
                }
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
            "repeat": self._spell(
                self._history[repeat.position - shown : repeat.position]
            ),
        }

    def _spell(self, tokens: Sequence[int]) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(
            errors="replace"
        )
