"""Holds our way of following GBNF against xgrammar's own.

The vocabulary is little more than bytes.
"""

import asyncio
import json
import pickle
import random
from functools import cache

import numpy as np
import xgrammar

from drystream.core.messages import Constraint, Grammar
from drystream.model.grammar import matcher
from drystream.model.grammar.budget import Budget
from drystream.model.grammar.matcher import Vocabulary
from drystream.resolver.grammar.constraint import Demands
from drystream.resolver.grammar.pool import TranslatorPool, ValidatorPool

MARKERS = [f"{index}marker>".encode() for index in range(7)]
PIECES = [bytes([byte]) for byte in range(0xF5)]
PIECES += [
    b"ab",
    b"aa",
    b'",',
    b'":',
    b'"}',
    b"\n\n",
    b" ]",
    "é".encode(),
    b"</",
    b"parameter",
    b"</parameter>",
]
PIECES += [*MARKERS, b"", b"<end>"]
END = len(PIECES) - 1


def answer_constraint(demand):
    """A whole reply that fits a schema, a `Grammar`, or a text of GBNF."""
    if isinstance(demand, str):
        demand = Grammar("gbnf", demand)
    return Constraint("grammar", pickle.dumps(Demands(demand, {})))


class Translator:
    """The resolver's real processes, for tests that have no event loop."""

    def __init__(self, vocabulary_size):
        self.runner = asyncio.Runner()
        self.pool = TranslatorPool(vocabulary_size)
        self.validators = ValidatorPool()

    def __call__(self, constraint):
        return self.runner.run(self.pool.translate(constraint)).lark

    def answer(self, demand):
        return self(answer_constraint(demand))

    def fault_in(self, text, schema):
        return self.runner.run(self.validators.fault_in(text, json.dumps(schema)))

    def close(self):
        for worker in self.pool._idle + self.validators._idle:
            worker.kill()
        self.runner.run(asyncio.sleep(0.1))
        self.runner.close()


@cache
def _libraries():
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo(PIECES, stop_token_ids=[END]), max_threads=1
    )
    return compiler, Vocabulary(PIECES)


def follow(lark, end_tokens=(END,), budget=None):
    vocabulary = _libraries()[1]
    return matcher.Grammar(
        vocabulary.matcher(lark), vocabulary, end_tokens, budget or Budget(len(PIECES))
    )


def can_write(lark, text):
    return follow(lark).accept_tokens("", [*text.encode(), END])


def allowed(fill):
    mask = xgrammar.allocate_token_bitmask(1, len(PIECES))
    fill(mask, 0)
    return {token for token in allowed_in(mask).tolist() if token < len(PIECES)}


def allowed_in(mask):
    return np.flatnonzero(np.unpackbits(mask.numpy().view(np.uint8), bitorder="little"))


def _may_become_text(data):
    """xgrammar also lets through overlong forms and surrogates, which are not UTF-8."""
    endings = [
        b"",
        *(
            second + b"\x80" * more
            for second in (b"\x80", b"\xa0")
            for more in range(3)
        ),
    ]
    return any(
        (data + ending).decode(errors="ignore").encode() == data + ending
        for ending in endings
    )


def assert_same_language(gbnf, lark, walks=4, steps=50, seed=0):
    """Walks at random through what the grammar allows.

    After each token, both must allow the same next ones.
    """
    compiled = _libraries()[0].compile_grammar(gbnf)
    chance = random.Random(seed)
    for _ in range(walks):
        theirs, ours, text = xgrammar.GrammarMatcher(compiled), follow(lark), b""
        for _ in range(steps):
            expected, found = (
                allowed(theirs.fill_next_token_bitmask),
                allowed(ours.fill_bitmask),
            )
            # xgrammar's masks are precomputed, and now and then wrong.
            # Its parser has the last word.
            for token in expected ^ found:
                if token in found or _may_become_text(text + PIECES[token]):
                    assert (token in found) == theirs.fork().accept_token(token), (
                        text,
                        PIECES[token],
                        gbnf,
                    )
            options = sorted(found - {END})
            if not options:
                break
            # Punctuation leads out of strings, and so to the rest of the grammar.
            weights = [
                30 if PIECES[each][:1] in b'"]}</>ab' or PIECES[each] in MARKERS else 1
                for each in options
            ]
            (token,) = chance.choices(options, weights)
            assert theirs.accept_token(token)
            assert ours.accept_tokens("", [token])
            text += PIECES[token]
