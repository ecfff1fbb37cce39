"""`dry_trace`: what DRY did at each token, and where that token is in the text."""

import codecs
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from drystream.core.messages import Json, OutputRules, Repeat
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.output.automaton import State

_LONGEST_SHOWN_REPEAT = 64


class OffsetMap:
    """Notes which characters of a text each token wrote."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.characters = 0
        self.trailing_spaces = 0
        """How many of the last characters are cut if the text ends here."""
        self.spans: dict[int, range] = {}
        """The characters that each token wrote, by its position in the reply."""

    def skip(self, text: bytes) -> None:
        self.characters += len(self._decoder.decode(text))

    def write(self, text: bytes, position: int) -> None:
        if position in self.spans:
            start = self.spans[position].start
        else:
            start = self.characters
        self.skip(text)
        self.spans[position] = range(start, self.characters)

    def may_cut(self, position: int) -> bool:
        """Whether the token's span would shrink if the text ended here."""
        span = self.spans.get(position)
        return span is not None and span.stop > self.characters - self.trailing_spaces

    def end_text(self) -> None:
        """Cuts a thought's trailing whitespace. The next thought follows directly."""
        end = self.characters - self.trailing_spaces
        for position in takewhile(self.may_cut, reversed(self.spans)):
            start = min(self.spans[position].start, end)
            self.spans[position] = range(start, end)
        half_character = self._decoder.decode(b"", final=True)
        self.characters = end + len(half_character)
        self.trailing_spaces = 0


class _Censor:
    """Keeps out of a trace the stops and banned phrases that a reply may not show."""

    def __init__(self, rules: OutputRules) -> None:
        stops = {stop.casefold().encode() for stop in rules.stops}
        self._root = State.start(sorted(stops.union(rules.banned_phrases)))

    def shown(self, repeat: str, token: str) -> tuple[str, str]:
        """The repeat is cut after the last of them. A token that ends one is blank."""
        state = self._root
        start = 0
        for index, character in enumerate(repeat + token):
            for byte in character.casefold().encode():
                state = state.transitions.get(byte) or state.add_transition(byte)
                if state.completed and index >= len(repeat):
                    return repeat[start:], ""
                if state.completed:
                    start = index + 1
        return repeat[start:], token


class Trace:
    """Turns the repeats that DRY found in one choice into entries of `dry_trace`."""

    def __init__(
        self, prompt: "array[int]", rules: OutputRules, token_bytes: TokenBytes
    ) -> None:
        self.answer = OffsetMap()
        self.reasoning = OffsetMap()
        self._history = prompt[:]
        self._prompt_length = len(prompt)
        self._pieces = token_bytes.in_text
        self._censor = _Censor(rules)
        self._sent_characters = 0
        self._waiting: deque[tuple[int, list[Repeat]]] = deque()

    def add(
        self, tokens: list[int], repeats: dict[int, list[Repeat]], sent_text: str
    ) -> None:
        self._sent_characters += len(sent_text)
        self._history.extend(tokens)
        count = len(self._history) - self._prompt_length
        for position, candidates in repeats.items():
            if position < count:
                self._waiting.append((position, candidates))

    def release(self, held_from: int | None) -> list[Json]:
        """An entry waits until its token's place in the text is certain.

        It also waits until that text is sent, so the tokens of a stop never get one.
        """
        entries = []
        while self._waiting:
            position, repeats = self._waiting[0]
            is_held = held_from is not None and position >= held_from
            span = self.answer.spans.get(position, range(0))
            is_unsent = span.stop > self._sent_characters
            if is_held or is_unsent or self.reasoning.may_cut(position):
                break
            self._waiting.popleft()
            entries.append(self._entry(position, repeats))
        return entries

    def _entry(self, position: int, repeats: list[Repeat]) -> Json:
        history_position = self._prompt_length + position
        return {
            "position": history_position,
            "id": self._history[history_position],
            **self._place_in_text(position),
            "candidates": [self._candidate(repeat) for repeat in repeats],
        }

    def _place_in_text(self, position: int) -> Json:
        for part, offsets in (("answer", self.answer), ("reasoning", self.reasoning)):
            span = offsets.spans.get(position)
            if span is not None:
                return {
                    "part": part,
                    "text_offset": span.start,
                    "text_length": len(span),
                }
        return {"part": None, "text_offset": None, "text_length": None}

    def _candidate(self, repeat: Repeat) -> Json:
        shown_length = min(repeat.match_length, _LONGEST_SHOWN_REPEAT)
        shown_tokens = self._history[repeat.position - shown_length : repeat.position]
        text, token = self._censor.shown(
            self._text_of(shown_tokens), self._text_of([repeat.token])
        )
        return {
            "id": repeat.token,
            "token": token,
            "penalty": repeat.penalty,
            "match_length": repeat.match_length,
            "quoted_length": repeat.quoted_length,
            "position": repeat.position,
            "repeat": text,
        }

    def _text_of(self, tokens: Sequence[int]) -> str:
        text = b"".join(self._pieces[token] for token in tokens)
        return text.decode(errors="replace")
