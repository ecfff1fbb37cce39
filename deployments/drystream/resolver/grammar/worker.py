"""The process that translates grammars: one line of JSON in, one line out.

Both libraries recurse in native code, and some grammars grow exponentially. So a grammar may crash
this process, and the kernel ends it at a limit of time or memory.
"""

import gc
import json
import resource
import signal
import sys

from llguidance import LLMatcher

from drystream.grammar_limits import parser_limits
from drystream.resolver.grammar import expressions
from drystream.resolver.grammar.lark import write_lark
from drystream.resolver.grammar.lexemes import divide
from drystream.resolver.grammar.reader import load_xgrammar, read_tag

MOST_CPU_SECONDS = 10
MOST_MEMORY_BYTES = 2**29
_DEEPEST_RECURSION = 10_000


def translate(structural_tag: str, vocabulary_size: int) -> str:
    """Raises ValueError."""
    try:
        root = read_tag(structural_tag, vocabulary_size)
        if root is expressions.NOTHING:
            raise ValueError("no text can match it")
        lark = write_lark(root, divide(root))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    finally:
        expressions.forget_all()
    if problem := LLMatcher.validate_grammar(lark, limits=parser_limits()):
        raise ValueError(f"it is too complex: {problem}")
    return lark


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    sys.setrecursionlimit(_DEEPEST_RECURSION)
    gc.disable()  # scanning a large grammar's graph again and again would double the time
    load_xgrammar()
    gc.freeze()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        try:
            answer = {"lark": translate(*json.loads(line))}
        except ValueError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
