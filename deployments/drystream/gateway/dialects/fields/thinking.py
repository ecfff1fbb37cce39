"""Whether and how hard the model is to think, in each API's words for it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool

from drystream.core.messages import EFFORTS, Json
from drystream.core.sampling import Integer
from drystream.core.stages import INT32_MAX
from drystream.errors import show
from drystream.gateway.dialects.fields.base import Fields, Lack

# SillyTavern and Codex have words of their own.
_OTHER_EFFORTS = {"min": "minimal", "ultra": "max", "persistent": "max"}


def _read_effort(typed: str) -> str:
    word = typed.strip().lower()
    if word in ("", "auto", "default"):
        return ""
    effort = _OTHER_EFFORTS.get(word, word)
    if effort not in EFFORTS:
        raise ValueError(f"{show(typed)} is not one of {', '.join(EFFORTS)}")
    return effort


Effort = Annotated[str, AfterValidator(_read_effort)]
Budget = Annotated[
    Integer, Field(ge=-1), AfterValidator(lambda tokens: min(tokens, INT32_MAX))
]


class Thinking(Fields):
    """Anthropic's form, which DeepSeek and Z.ai use too."""

    lacking = {"display": Lack(("summarized",), "a thought is returned whole")}

    type: Literal["enabled", "adaptive", "disabled", "between_tools"] | None = Field(
        None, description="The last two turn thinking off."
    )
    budget_tokens: Budget | None = None


class Reasoning(Fields):
    """The form of OpenAI's Responses, with what OpenRouter adds to it."""

    lacking = {
        "summary": Lack(("auto", "none"), "a thought is returned whole"),
        "context": Lack(("auto",), "the chat template decides which thoughts stay"),
        "mode": Lack(("standard",)),
    }

    effort: Effort = ""
    enabled: bool | None = None
    max_tokens: Budget | None = None
    exclude: StrictBool = False


class ThinkingFields(Fields):
    """The members of `thinking` and `reasoning` are synonyms of the other fields."""

    enable_thinking: bool | None = Field(None, description="Absent is the model's way.")
    reasoning_effort: Effort = Field(
        "", description="The template gets its nearest level; none turns thinking off."
    )
    reasoning_budget: Budget | None = Field(
        None, description="Most tokens of thought; 0 is none, and -1 is no bound."
    )
    thinking: Thinking = Thinking()
    reasoning: Reasoning = Reasoning()

    def _thinks(self) -> bool | None:
        if self.enable_thinking is None and self.reasoning_effort:
            return self.reasoning_effort != "none"
        return self.enable_thinking

    def _effort_is_overruled(self) -> bool:
        effort = self.reasoning_effort
        return bool(effort) and self._thinks() != (effort != "none")

    def _thinking_variables(self) -> Json:
        """For the chat template."""
        variables: Json = {}
        if self._thinks() is not None:
            variables["enable_thinking"] = self._thinks()
        if self.reasoning_effort and not self._effort_is_overruled():
            variables["reasoning_effort"] = self.reasoning_effort
        return variables
