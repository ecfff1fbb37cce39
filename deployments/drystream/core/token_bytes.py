"""The bytes that a token stands for in each kind of output."""

from functools import cached_property

from drystream.core.messages import TokenTable
from drystream.families import ParserSettings
from drystream.families.common.segments import Parser


class TokenBytes:
    """Each token's bytes, by where it is printed."""

    def __init__(self, table: TokenTable) -> None:
        self.table_id = table.id
        self._markers = table.markers
        self.roles = table.markers.roles
        marker_ids = self.roles.keys()
        self.in_arguments = table.pieces
        """For a tool argument and `/detokenize`, where every token is printed."""
        self.with_markers = _without(table.pieces, table.special - marker_ids)
        """For a reply that the client splits. Of special tokens, only markers print."""
        self.in_text = _without(table.pieces, table.special | marker_ids)
        """For a thought or an answer, where no special token or marker is printed."""

    def parser(self, settings: ParserSettings) -> Parser:
        assert self._markers.family
        return self._markers.family.parser(settings, self._markers, self)

    @cached_property
    def with_special_tokens(self) -> "TokenBytes":
        """The same, for a request that wants them printed. Markers stay as they are."""
        table = TokenTable(self.table_id, self.in_arguments, frozenset(), self._markers)
        return TokenBytes(table)


def _without(pieces: list[bytes], silent: frozenset[int]) -> list[bytes]:
    pieces = pieces.copy()
    for token in silent:
        pieces[token] = b""
    return pieces
