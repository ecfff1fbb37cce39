"""Banned phrases and the reasoning budget, in the form that the gateway enforces."""

import unicodedata

from drystream.config import LiveConfig
from drystream.core.messages import Chat, Request, ThoughtBudget
from drystream.families import Markers
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.settings.output_rules import build_parser_settings


def fold_phrases(phrases: list[str], config: LiveConfig) -> list[bytes]:
    """Raises RequestError past a limit."""
    config.enforce("max_banned_strings", "banned_strings", len(phrases))
    sizes = [len(phrase.encode()) for phrase in phrases]
    config.enforce("max_banned_string_bytes", "banned_strings", max(sizes, default=0))
    config.enforce("max_banned_total_bytes", "banned_strings", sum(sizes))
    # Some systems save an accent apart from its letter, and models write the two as
    # one character.
    composed = [unicodedata.normalize("NFC", phrase) for phrase in phrases]
    spellings = {*phrases, *composed}
    return sorted({spelling.casefold().encode() for spelling in spellings})


def why_no_budget(request: Request, markers: Markers) -> str | None:
    if not markers.can_think:
        return "this model has no markers for a thought"
    if request.grammar and markers.thought_is_spelt_in(request.grammar.text):
        return "the grammar spells out the thought, and so decides where it ends"
    if request.constrains_answer and not isinstance(request.source, Chat):
        return (
            "on this route a grammar applies from the first token, "
            "and leaves no room for a thought"
        )
    return None


def thought_budget(
    tokens: int, facts: ModelFacts, request: Request, prompt: list[int]
) -> ThoughtBudget | None:
    if tokens < 0 or why_no_budget(request, facts.markers):
        return None
    parser_settings = build_parser_settings(facts, request, prompt)
    close_tokens = facts.markers.thought_close(facts.vocabulary.encode_bare)
    assert parser_settings  # the model has markers
    return ThoughtBudget(tokens, close_tokens, parser_settings)
