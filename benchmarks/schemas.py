"""What can be written and what can be finished under other people's schemas.

    python -m benchmarks.schemas [--list]

It needs the two suites in ../shared/outside. An instance can be written if the mask
takes each of its bytes, and finishes if the validator then passes it too.
"""

import argparse
import json
import lzma
import statistics
import time
from collections import Counter
from contextlib import closing

from llguidance import LLMatcher, LLTokenizer

from benchmarks.common import row, table
from drystream.config import LiveConfig
from drystream.core.grammar_limits import parser_limits
from drystream.core.messages import Request
from drystream.errors import RequestError
from drystream.families import Markers
from drystream.resolver.grammar.constraint import build_constraint
from harness.data import SHARED
from harness.references.grammars import Translator
from harness.references.restrictions import breaks_a_restriction

SUITES = {"Real schemas": "maskbench", "The standard's": "json_schema_test_suite"}
COLUMNS = (
    *("Schemas", "Refused"),
    *("Invalid", "Pass the mask", "Finish"),
    *("Valid", "Cannot be written", "Of those, by a restriction"),
)
BYTES = LLTokenizer("byte")


class Ours:
    name = "drystream"

    def __init__(self, workers):
        self._workers = workers

    def read(self, schema):
        if not isinstance(schema, dict):
            raise RequestError("the routes take only an object for a schema")
        request = Request([], json_schema=schema)
        constraint = build_constraint(request, Markers(), "closed", [], LiveConfig())
        return self._workers(constraint)

    def finishes(self, text, schema):
        return not self._workers.fault_in(text, schema)

    restricts = staticmethod(breaks_a_restriction)


class Llguidance:
    name = "llguidance"

    def read(self, schema):
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema))
        if problem := LLMatcher.validate_grammar(grammar, limits=parser_limits()):
            raise RequestError(problem)
        return grammar

    def finishes(self, text, schema):
        return True

    def restricts(self, instance, schema):
        return breaks_a_restriction(instance, schema, allows_other_keys=True)


def can_write(matcher, text):
    matcher = matcher.deep_copy()
    encoded = list(text.encode())
    return (
        matcher.try_consume_tokens(encoded) == len(encoded) and matcher.is_accepting()
    )


def judge(reader, case, seconds):
    """Yields the column of each outcome, and what there is to say about it."""
    schema = case["schema"]
    yield "Schemas", None
    start = time.perf_counter()
    try:
        grammar = reader.read(schema)
    except (RequestError, ValueError) as error:
        yield "Refused", error
        return
    matcher = LLMatcher(BYTES, grammar, limits=parser_limits(), log_level=0)
    seconds.append(time.perf_counter() - start)
    for instance in case["invalid"]:
        text = json.dumps(instance, ensure_ascii=False)
        yield "Invalid", None
        if can_write(matcher, text):
            yield "Pass the mask", None
            if reader.finishes(text, schema):
                yield "Finish", text
    for instance in case["valid"]:
        text = json.dumps(instance, ensure_ascii=False)
        yield "Valid", None
        if can_write(matcher, text) and reader.finishes(text, schema):
            continue
        is_restricted = reader.restricts(instance, schema)
        yield "Cannot be written", None if is_restricted else text
        if is_restricted:
            yield "Of those, by a restriction", None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name each of our misses")
    lists_misses = parser.parse_args().list

    table("Suite", "Reader", *COLUMNS, "Median, ms", "Slowest, s")
    with closing(Translator(vocabulary_size=256)) as workers:
        for title, name in SUITES.items():
            with lzma.open(SHARED / f"outside/{name}.jsonl.xz") as lines:
                suite = [json.loads(line) for line in lines]
            for reader in (Ours(workers), Llguidance()):
                counts = Counter()
                seconds = []
                for case in suite:
                    for column, miss in judge(reader, case, seconds):
                        counts[column] += 1
                        if miss and lists_misses and isinstance(reader, Ours):
                            print(f"{column}: {case['name']}: {str(miss)[:200]}")
                times = (
                    f"{1000 * statistics.median(seconds):.0f}",
                    f"{max(seconds):.1f}",
                )
                row(title, reader.name, *(counts[each] for each in COLUMNS), *times)


if __name__ == "__main__":
    main()
