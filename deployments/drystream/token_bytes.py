from drystream.families import Role
from drystream.messages import TokenTable


class TokenBytes:
    """Each token's bytes, by where it is printed."""

    def __init__(self, table: TokenTable) -> None:
        self.table_id = table.id
        self.markers: dict[int, Role] = table.markers
        self.in_arguments = table.pieces
        """In a tool argument and in `/detokenize`: every token."""
        self.with_markers = _without(table.pieces, table.special - table.markers.keys())
        """Where the client does the splitting: markers, but no other special token."""
        self.in_text = _without(table.pieces, table.special | table.markers.keys())


def _without(pieces: list[bytes], silent: frozenset[int]) -> list[bytes]:
    pieces = pieces.copy()
    for token in silent:
        pieces[token] = b""
    return pieces
