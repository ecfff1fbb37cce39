"""What a new grammar costs, beside xgrammar: the first token, and following it.

python -m benchmarks.grammars
"""

import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import xgrammar

from benchmarks.common import row, table
from benchmarks.load import AS_SHIPPED
from drystream.model.grammar.matcher import Vocabulary
from drystream.resolver.tokenizer.vocabulary import Vocabulary as Tokenizer
from harness.inputs.random_grammars import STRING, members
from harness.references.grammars import Translator
from harness.servers.server import Server
from harness.tiny_models import models

PATIENCE_SECONDS = 60
WORDS = "the quick brown fox jumps over the lazy dog " * 2
RECORD = members(**{f"key{index}": STRING for index in range(30)})
CASES = {
    "any object": ({"type": "object"}, {"a": WORDS, "b": [1, {"c": WORDS}]}),
    "30 keys": (RECORD, {"key1": WORDS, "key20": WORDS}),
    "30 keys, and others allowed": (
        RECORD | {"additionalProperties": True},
        {"key1": WORDS, "other": WORDS},
    ),
    "`maxLength: 100`": (STRING | {"maxLength": 100}, WORDS),
    "`^.{0,5000}$`": (STRING | {"pattern": "^.{0,5000}$"}, WORDS),
    r"`^(\w+\s?){1,100}$`": (STRING | {"pattern": r"^(\w+\s?){1,100}$"}, WORDS),
}
TOKENIZER = Tokenizer(json.loads(models.smol_tokenizer().to_str()))


def milliseconds_a_token(fill, accept, value):
    times = []
    for token in TOKENIZER.encode(json.dumps(value)):
        start = time.perf_counter()
        fill()
        assert accept(token)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.mean(times)


def ours(translate, vocabulary, schema, value):
    start = time.perf_counter()
    matcher = vocabulary.matcher(translate.answer(schema))
    ready = time.perf_counter() - start
    return ready, milliseconds_a_token(
        matcher.compute_bitmask, matcher.consume_token, value
    )


def theirs(schema, value):
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo(TOKENIZER.pieces, stop_token_ids=[2])
    )
    mask = xgrammar.allocate_token_bitmask(1, len(TOKENIZER.pieces))
    start = time.perf_counter()
    compiled = compiler.compile_json_schema(schema, max_whitespace_cnt=64)
    matcher = xgrammar.GrammarMatcher(compiled)
    ready = time.perf_counter() - start
    return ready, milliseconds_a_token(
        lambda: matcher.fill_next_token_bitmask(mask), matcher.accept_token, value
    )


def theirs_within_patience(schema, value):
    with multiprocessing.get_context("fork").Pool(1) as process:
        try:
            return [
                f"{each:.2f}"
                for each in process.apply_async(theirs, (schema, value)).get(
                    PATIENCE_SECONDS
                )
            ]
        except multiprocessing.TimeoutError:
            return [f"over {PATIENCE_SECONDS}", ""]
        except RuntimeError:
            return ["fails", ""]


def first_tokens():
    with tempfile.TemporaryDirectory() as name:
        server = Server(Path(name), environment=AS_SHIPPED)
        try:
            for schema in [None, *(schema for schema, _ in CASES.values())]:
                start = time.perf_counter()
                server.post(
                    "/completion", prompt="JSON:", max_tokens=1, json_schema=schema
                )
                yield time.perf_counter() - start
        finally:
            server.stop()


def main():
    _, *waits = first_tokens()
    translate, vocabulary = (
        Translator(len(TOKENIZER.pieces)),
        Vocabulary(TOKENIZER.pieces),
    )
    translate.answer({"type": "null"})
    table("Schema", "First token, s", "Ready, s", "xgrammar", "A token, ms", "xgrammar")
    for (name, (schema, value)), wait in zip(CASES.items(), waits, strict=True):
        ready, step = ours(translate, vocabulary, schema, value)
        their_ready, their_step = theirs_within_patience(schema, value)
        row(name, f"{wait:.2f}", f"{ready:.3f}", their_ready, f"{step:.2f}", their_step)
    translate.close()


if __name__ == "__main__":
    main()
