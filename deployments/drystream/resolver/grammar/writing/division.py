"""Which parts of a grammar are lexemes, and which are left to the parser."""

from drystream.core.expressions import Expression, Sequence, sequence


class LexemeDivision:
    """The cuts made in a grammar. A regular part is a lexeme until it is cut."""

    def __init__(self, cuts: frozenset[tuple[Expression, int]] | None) -> None:
        """A cut is a part and the index of the child after it. None cuts everywhere."""
        self._cuts = cuts
        self._cut_parts = {part for part, _ in cuts or ()}
        self._is_lexeme: dict[Expression, bool] = {}

    def is_lexeme(self, part: Expression) -> bool:
        if not part.is_regular or part in self._cut_parts:
            return False
        if self._cuts is None:
            return not part.children
        if part not in self._is_lexeme:
            self._is_lexeme[part] = all(map(self.is_lexeme, part.children))
        return self._is_lexeme[part]

    def is_boundary(self, part: Expression, index: int) -> bool:
        """Whether a lexeme ends before this child, or this round of a repetition."""
        if not isinstance(part, Sequence):
            return not self.is_lexeme(part)
        if self._cuts is None or (part, index) in self._cuts:
            return True
        return not all(map(self.is_lexeme, part.children[index - 1 : index + 1]))

    def items(self, part: Sequence) -> list[Expression]:
        """The children, with each uncut run joined into one."""
        runs: list[list[Expression]] = []
        for index, item in enumerate(part.children):
            if index == 0 or self.is_boundary(part, index):
                runs.append([])
            runs[-1].append(item)
        return [sequence(*run) for run in runs]
