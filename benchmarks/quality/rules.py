"""The penalties that are compared."""

from benchmarks.quality.prompts import CALL_CLOSER, CALL_OPENER
from drystream.model.sampler.extra_args import CHAIN_KEY
from drystream.resolver.settings.breakers import DEFAULT_TEXTS

RECOVER = "reply, recover"
"""This rule also runs the gateway's detector, with `on_loop: recover`."""


def rules(tokenizer):
    """Each one's `extra_args`."""
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    breakers = [
        token
        for token, piece in enumerate(pieces)
        if any(text in piece for text in DEFAULT_TEXTS)
    ]
    dry = {"dry_multiplier": 0.8, "dry_sequence_breakers": breakers}
    reply = dry | {"dry_scope": "reply"}
    opener = [tokenizer.encode(CALL_OPENER)]
    closer = [tokenizer.encode(CALL_CLOSER)]
    calls = {"dry_call_openers": opener, "dry_call_closers": closer}
    return {
        "no penalty": {},
        "repeat penalty": {
            CHAIN_KEY: {"sampling": {"repeat_penalty": 1.1}, "stages": ["penalties"]}
        },
        "all": dry,
        "reply": reply | calls,
        RECOVER: reply | calls,
        "reply, allowed 3": reply | calls | {"dry_allowed_length": 3},
        "reply, in calls too": reply | {"dry_section_markers": opener + closer},
    }


def starting_at(arguments, position):
    return (
        arguments | {"dry_reply_start": position}
        if "dry_scope" in arguments
        else arguments
    )
