"""The tokens that each sequence breaker matches, for `/breakers`."""

from collections.abc import Iterator
from itertools import islice

from drystream.core.breaker_table import BreakerGroup
from drystream.core.messages import Json
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from drystream.resolver.settings.breakers import Breaker

# One letter is in tens of thousands of tokens. So a reply counts them all, and lists
# only the first.
MOST_TOKENS = 64
MOST_SEQUENCES = 8

_FIELD = "dry_sequence_breakers"


def match_breakers(resolver: Resolver, breakers: list[Breaker] | None) -> list[Json]:
    """One entry for each distinct breaker. None stands for the server's."""
    if breakers is None:
        breakers = resolver.breakers
    resolver.breaker_table(breakers)  # for the errors that a generation would get
    return [_matches(resolver.facts, breaker) for breaker in dict.fromkeys(breakers)]


def _matches(facts: ModelFacts, breaker: Breaker) -> Json:
    single, *longer = facts.breakers.groups(breaker)
    tokens, _ = single
    listed = islice(_sequences(longer), MOST_SEQUENCES)
    return {
        "breaker": breaker,
        "token_count": len(tokens),
        "tokens": _with_pieces(facts, tokens[:MOST_TOKENS].tolist()),
        "sequence_count": sum(len(heads) for heads, _ in longer),
        "sequences": [_with_pieces(facts, sequence) for sequence in listed],
    }


def _sequences(groups: list[BreakerGroup]) -> Iterator[list[int]]:
    for heads, tail in groups:
        for head in heads:
            yield [int(head), *tail]


def _with_pieces(facts: ModelFacts, tokens: list[int]) -> list[Json]:
    spell = facts.vocabulary.spell
    return [
        {"id": token, "piece": spell([token]).decode(errors="backslashreplace")}
        for token in tokens
    ]
