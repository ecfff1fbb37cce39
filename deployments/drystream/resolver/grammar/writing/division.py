"""Which parts of a grammar are lexemes, and which are left to the parser."""

from collections.abc import Iterable
from functools import cache

from drystream.resolver.grammar.expressions import Expression, Sequence, sequence
from drystream.resolver.grammar.writing.lexer import Position


class LexemeDivision:
    """The cuts made in a grammar. A regular part is a lexeme until it is cut."""

    def __init__(self) -> None:
        self._cuts: dict[Expression, set[int]] = {}
        """For each part, the indices of the children that have a cut before them."""

    @classmethod
    def into_characters(cls, root: Expression) -> "LexemeDivision":
        division = cls()
        division.cut_into_characters([root])
        return division

    def is_lexeme(self, part: Expression) -> bool:
        return part.is_regular and part not in self._cuts

    def items(self, part: Sequence) -> list[Expression]:
        """The children, with each uncut run of regular ones joined into one."""
        cuts = self._cuts.get(part, ())
        runs: list[list[Expression]] = []
        follows_regular = False
        for index, item in enumerate(part.children):
            if follows_regular and item.is_regular and index not in cuts:
                runs[-1].append(item)
            else:
                runs.append([item])
            follows_regular = item.is_regular
        return [sequence(*run) for run in runs]

    def cut(self, lexeme: Expression, positions: Iterable[Position]) -> None:
        """Cuts at these positions, and around each part that leads down to one."""
        targets = set()
        for position in positions:
            targets.add(position.part)
            self._cuts.setdefault(position.part, set()).add(position.index)

        @cache
        def cut_down_to_targets(part: Expression) -> bool:
            for index, child in enumerate(part.children):
                if cut_down_to_targets(child):
                    targets.add(part)
                    self._cuts.setdefault(part, set()).update((index, index + 1))
            return part in targets

        cut_down_to_targets(lexeme)

    def cut_into_characters(self, parts: Iterable[Expression]) -> None:
        pending = list(parts)
        seen = set()
        while pending:
            part = pending.pop()
            if part.children and part not in seen:
                seen.add(part)
                self._cuts[part] = set(range(len(part.children)))
                pending += part.children
