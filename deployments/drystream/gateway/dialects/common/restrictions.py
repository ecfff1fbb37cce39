"""`banned_strings` and `reasoning_budget`, under each server's name for them.

Earlier releases ignored these keys, and a request that they accepted must stay
accepted. So a value that we cannot read gets a warning, and only a value past the
limits is refused.
"""

from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from drystream.config.syntax.lists import phrase_entries
from drystream.core.messages import Json
from drystream.core.sampling import INT32_MAX, Integer
from drystream.errors import show
from drystream.gateway.output.warning import ReplyWarning, no_effect

PHRASE_KEYS = ("banned_strings", "bad_words")
BUDGET_KEYS = (
    "reasoning_budget",
    "reasoning_budget_tokens",
    "thinking_budget_tokens",
    "thinking_token_budget",
)

_INTEGER: TypeAdapter[int] = TypeAdapter(Integer)


@dataclass
class Restrictions:
    """What a request asks for. None takes the server's default."""

    banned_strings: list[str] | None = None
    reasoning_budget: int | None = None
    warnings: list[ReplyWarning] = field(default_factory=list)

    @classmethod
    def read(cls, body: Json) -> "Restrictions":
        restrictions = cls()
        for key in PHRASE_KEYS:
            restrictions._add_phrases(key, body.get(key))
        for key in BUDGET_KEYS:
            restrictions._add_budget(key, body.get(key))
        thinking = body.get("thinking")
        if isinstance(thinking, dict):
            budget = thinking.get("budget_tokens")
            restrictions._add_budget("thinking.budget_tokens", budget)
        return restrictions

    def _add_phrases(self, key: str, value: object) -> None:
        if value is None:
            return
        if key == "bad_words" and value == []:  # how vLLM's clients say "not set"
            return
        try:
            entries = phrase_entries(value)
        except ValueError as error:
            self.warnings.append(no_effect("invalid", key, str(error)))
            return
        texts = [entry for entry in entries if isinstance(entry, str)]
        if len(texts) < len(entries):
            wrong = next(entry for entry in entries if not isinstance(entry, str))
            text = f"{key}: {show(wrong)} had no effect, because only text is banned"
            self.warnings.append(ReplyWarning("invalid", text))
        # An empty list turns the server's phrases off, but one that held no text
        # does not.
        if texts or not entries:
            if self.banned_strings is None:
                self.banned_strings = []
            self.banned_strings += texts

    def _add_budget(self, key: str, value: object) -> None:
        """Each budget is a bound, so the lowest holds. -1 is no bound."""
        if value is None:
            return
        budget = _read_budget(value)
        if budget is None:
            reason = f"{show(value)} is neither a number of tokens nor -1"
            self.warnings.append(no_effect("invalid", key, reason))
        elif self.reasoning_budget is None or self.reasoning_budget == -1:
            self.reasoning_budget = budget
        elif budget != -1:
            self.reasoning_budget = min(self.reasoning_budget, budget)


def _read_budget(value: object) -> int | None:
    try:
        count = _INTEGER.validate_python(value)
    except ValidationError:
        return None
    if count < -1:
        return None
    return min(count, INT32_MAX)
