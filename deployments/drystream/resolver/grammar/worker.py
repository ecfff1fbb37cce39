"""The process that translates grammars: one line of JSON in, one line out.

Both libraries recurse in native code, and some grammars grow exponentially. So a grammar may crash
this process, and the kernel ends it at a limit of time or memory.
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

from drystream.grammar_limits import STACK_BYTES, parser_limits
from drystream.messages import Json
from drystream.resolver.grammar import expressions
from drystream.resolver.grammar.division import Division
from drystream.resolver.grammar.lark import write_lark
from drystream.resolver.grammar.lexemes import divide
from drystream.resolver.grammar.reader import load_xgrammar
from drystream.resolver.grammar.tag import read_tag

_MOST_CPU_SECONDS = 15
_MOST_MEMORY_BYTES = 2**29
_PANIC = "it panicked"
_DEEPEST_RECURSION = 50_000  # each key of an object is a level


def translate(structural_tag: str, vocabulary_size: int) -> str:
    """A tag may have a `fallback`, for when its `format` cannot be read. Raises ValueError."""
    tag = json.loads(structural_tag)
    try:
        return _translate_format(tag["format"], vocabulary_size)
    except ValueError:
        if "fallback" in tag:
            with suppress(ValueError):
                return _translate_format(tag["fallback"], vocabulary_size)
        raise


def _translate_format(whole: Json, vocabulary_size: int) -> str:
    try:
        root = read_tag(whole, vocabulary_size)
        if root is expressions.NOTHING:
            raise ValueError("no text can match it")
        lark = write_lark(root, divide(root))
        problem = _problem_with(lark)
        if (
            problem == _PANIC
        ):  # its regular expressions fail on two options that spell the same text differently
            lark = write_lark(root, Division.into_characters(root))
            problem = _problem_with(lark)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    finally:
        expressions.forget_all()
    if problem:
        raise ValueError(f"llguidance cannot follow it: {problem}")
    return lark


def _problem_with(lark: str) -> str:
    """Empty if there is none."""
    with ThreadPoolExecutor(1) as small_stack:
        check = small_stack.submit(
            LLMatcher.validate_grammar, lark, limits=parser_limits()
        )
        return _PANIC if check.exception() else check.result()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    sys.setrecursionlimit(_DEEPEST_RECURSION)
    gc.disable()  # scanning a large grammar's graph again and again would double the time
    load_xgrammar()
    gc.freeze()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    resource.setrlimit(
        resource.RLIMIT_STACK,
        (STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1]),
    )
    threading.stack_size(
        STACK_BYTES // 2
    )  # a grammar that comes near the engine's limit crashes here instead
    print("ready", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        try:
            answer = {"lark": translate(*json.loads(line))}
        except ValueError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
