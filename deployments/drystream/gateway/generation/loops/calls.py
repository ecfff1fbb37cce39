"""Finds a call that one reply makes again and again."""

from collections import Counter

from drystream.families.common.segments import Call

_FREE_COPIES = 3
_SHORT_ARGUMENTS = 32  # a die, a key or a step may well come many times


class EqualCalls:
    """Only copies with no new call in between count, so tests may follow each edit."""

    def __init__(self, asked: int) -> None:
        self._allowed = max(asked, _FREE_COPIES)
        self._seen: set[str] = set()
        self._since_news: Counter[str] = Counter()

    def add(self, call: Call) -> bool:
        """Tells whether the call is a copy too many."""
        arguments = call.as_json()
        text = call.name + arguments
        if text not in self._seen:
            self._seen.add(text)
            self._since_news.clear()
        self._since_news[text] += 1
        is_short = len(arguments) <= _SHORT_ARGUMENTS
        return not is_short and self._since_news[text] > self._allowed
