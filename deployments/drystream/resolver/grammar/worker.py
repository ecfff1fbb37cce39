"""The process that reads what clients wrote: a pickle in, a line of JSON out.

The libraries recurse in native code, and some inputs grow exponentially. So one may
crash this process, and the kernel ends it at a limit of time or memory.
"""

import gc
import json
import pickle
import resource
import signal
import sys
import threading

from drystream.core import expressions
from drystream.core.grammar_limits import STACK_BYTES
from drystream.core.messages import Json
from drystream.resolver.grammar import jobs

_MOST_MEMORY_BYTES = 2**29
_DEEPEST_RECURSION = 50_000  # each key of an object is a level


def _answer(job: str, arguments: list[object]) -> Json:
    try:
        return {"result": getattr(jobs, job)(*arguments)}
    except ValueError as error:
        return {"error": str(error)}
    except RecursionError:
        return {"error": "it is nested too deeply"}
    finally:
        expressions.forget_all()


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
    gc.freeze()
    _limit_resources()
    print("ready", flush=True)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        job, seconds, arguments = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        print(json.dumps(_answer(job, arguments)), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
