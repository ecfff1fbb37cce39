"""The process that translates grammars: one line of JSON in, one line out.

Both libraries recurse in native code, and some grammars grow exponentially. So a
grammar may crash this process, and the kernel ends it at a limit of time or memory.
"""

import gc
import json
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from llguidance import LLMatcher

from drystream.core.grammar_limits import STACK_BYTES, parser_limits
from drystream.core.messages import Json
from drystream.resolver.grammar import expressions
from drystream.resolver.grammar.reading.tag import read_tag
from drystream.resolver.grammar.reading.xgrammar_library import load_xgrammar
from drystream.resolver.grammar.writing.division import LexemeDivision
from drystream.resolver.grammar.writing.lark import write_lark
from drystream.resolver.grammar.writing.lexemes import divide

_MOST_CPU_SECONDS = 15
_MOST_MEMORY_BYTES = 2**29
_PANIC = "it panicked"
_DEEPEST_RECURSION = 50_000  # each key of an object is a level


def translate(structural_tag: str, vocabulary_size: int) -> str:
    """Returns a Lark grammar, or raises ValueError.

    A tag may have a `fallback`, for when its `format` cannot be read.
    """
    tag = json.loads(structural_tag)
    try:
        return _translate_format(tag["format"], vocabulary_size)
    except ValueError:
        if "fallback" in tag:
            with suppress(ValueError):
                return _translate_format(tag["fallback"], vocabulary_size)
        raise


def _translate_format(tag_format: Json, vocabulary_size: int) -> str:
    try:
        root = read_tag(tag_format, vocabulary_size)
        if root is expressions.NOTHING:
            raise ValueError("no text can match it")
        lark = write_lark(root, divide(root))
        problem = _problem_with(lark)
        if problem == _PANIC:
            # llguidance's regular expressions fail on two options that spell the same
            # text differently.
            lark = write_lark(root, LexemeDivision.into_characters(root))
            problem = _problem_with(lark)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    finally:
        expressions.forget_all()
    if problem:
        raise ValueError(f"llguidance cannot follow it: {problem}")
    return lark


def _problem_with(lark: str) -> str:
    """What llguidance objects to, or "" if it accepts the grammar."""
    # Only a new thread gets the stack size that `_limit_resources` has set.
    with ThreadPoolExecutor(1) as thread:
        check = thread.submit(LLMatcher.validate_grammar, lark, limits=parser_limits())
        if check.exception():
            return _PANIC
        return check.result()


def _limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    _, hard_stack_limit = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, hard_stack_limit))
    # With half the stack, a grammar that comes near the engine's limit crashes here.
    threading.stack_size(STACK_BYTES // 2)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    sys.setrecursionlimit(_DEEPEST_RECURSION)
    # Scanning a large grammar's graph again and again would double the time.
    gc.disable()
    load_xgrammar()
    gc.freeze()
    _limit_resources()
    print("ready", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        try:
            structural_tag, vocabulary_size = json.loads(line)
            answer = {"lark": translate(structural_tag, vocabulary_size)}
        except ValueError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
