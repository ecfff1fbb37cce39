"""Holds our translation of a grammar against xgrammar's own matcher, one byte at a time."""

import json
import random
from functools import cache

import numpy as np
import xgrammar
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from drystream.grammar_limits import parser_limits

BYTES = [bytes([byte]) for byte in range(0xF5)]
PIECES = [*BYTES, b"ab", b"aa", b'",', b'":', b'"}', b"\n\n", b"></", b" ]", "é".encode(), b"<end>"]
END = len(PIECES) - 1


def tag(part):
    return json.dumps({"type": "structural_tag", "format": part})


def schema_tag(schema, **options):
    return tag({"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": 2, **options})


def gbnf_tag(grammar):
    return tag({"type": "grammar", "grammar": grammar})


class _Vocabulary:
    tokens = PIECES
    eos_token_id = END
    bos_token_id = None
    special_token_ids = (END,)

    def __call__(self, text):
        return []


@cache
def _libraries():
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(PIECES, stop_token_ids=[END]), max_threads=1)
    return compiler, LLTokenizer(TokenizerWrapper(_Vocabulary()))


def _allowed(mask):
    return set(np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")[: len(PIECES)]).tolist())


def _may_become_utf8(text):
    """xgrammar also lets through overlong forms and surrogates, which are not text."""
    return any(_is_utf8(text + rest) for rest in (b"", *(lead + b"\x80" * n for lead in (b"\x80", b"\xa0") for n in range(3))))


def _is_utf8(text):
    return text.decode(errors="ignore").encode() == text


def assert_same_language(structural_tag, lark, walks=6, steps=60, seed=0):
    """Walks at random through what the grammar allows. After each token, both must allow the same next ones."""
    compiler, tokenizer = _libraries()
    compiled = compiler.compile_structural_tag(structural_tag)
    mask = xgrammar.allocate_token_bitmask(1, len(PIECES))
    chance = random.Random(seed)
    for _ in range(walks):
        theirs = xgrammar.GrammarMatcher(compiled)
        ours = LLMatcher(tokenizer, lark, limits=parser_limits(), log_level=0)
        text = b""
        for _ in range(steps):
            theirs.fill_next_token_bitmask(mask)
            expected, found = _allowed(mask.numpy().tobytes()), _allowed(ours.compute_bitmask())
            assert not ours.is_error(), (text, ours.get_error())
            missing = [PIECES[each] for each in expected - found if _may_become_utf8(text + PIECES[each])]
            assert (missing, [PIECES[each] for each in found - expected]) == ([], []), text
            # Punctuation leads out of strings, and so to the rest of the grammar.
            options = sorted(found - {END})
            if not options:
                break
            weights = [30 if PIECES[each][:1] in b'"]}</>ab' else 1 for each in options]
            (token,) = chance.choices(options, weights)
            assert theirs.accept_token(token)
            assert ours.consume_token(token)
            text += PIECES[token]
