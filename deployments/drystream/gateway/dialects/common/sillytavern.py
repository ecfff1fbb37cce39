"""SillyTavern's own names for a ban on tokens and for a grammar.

Earlier releases ignored these keys, and a request that they accepted must stay
accepted. So a wrong value only gets a warning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from drystream.config.syntax.lists import as_list
from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.output.warning import ReplyWarning, no_effect

_TOKEN_ID = re.compile(r"-?[0-9]{1,18}")
_ENTRY = re.compile(r"[^][,\s]+")
_MOST_ENTRIES = 2**16


@dataclass
class SillyTavernFields:
    banned_tokens: list[int] = field(default_factory=list)
    grammar: str = ""
    warnings: list[ReplyWarning] = field(default_factory=list)

    @classmethod
    def read(cls, body: Json) -> "SillyTavernFields":
        fields = cls()
        fields._read_bans(body.get("custom_token_bans"))
        fields._read_grammar(body.get("grammar_string"))
        return fields

    def _read_bans(self, value: object) -> None:
        if value is None:
            return
        first_wrong = None
        for count, entry in enumerate(_entries(value)):
            if count == _MOST_ENTRIES:
                self._warn_of_bans(f"only the first {_MOST_ENTRIES} entries were read")
                break
            if _TOKEN_ID.fullmatch(entry):
                self.banned_tokens.append(int(entry))
            elif not first_wrong:
                first_wrong = entry
        if first_wrong:
            text = f"{show(first_wrong)} had no effect, because it is not a token ID"
            self._warn_of_bans(text)

    def _warn_of_bans(self, text: str) -> None:
        self.warnings.append(ReplyWarning("invalid", f"custom_token_bans: {text}"))

    def _read_grammar(self, value: object) -> None:
        if isinstance(value, str):
            self.grammar = value.strip()
        elif value is not None:
            reason = f"{show(value)} is not a text"
            self.warnings.append(no_effect("invalid", "grammar_string", reason))


def _entries(value: object) -> Iterator[str]:
    """IDs come with commas between them, or as a list."""
    if isinstance(value, str):
        return (found[0] for found in _ENTRY.finditer(value))
    return map(str, as_list(value))
