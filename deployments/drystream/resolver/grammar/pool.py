"""Keeps the processes that translate grammars, so a costly one holds up no other."""

import asyncio
import json
import os
import signal
import sys
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace

from cachetools import LRUCache

from drystream.core.messages import Constraint, Json
from drystream.errors import OVERLOADED, ServerError, UnavailableError, refuse

_WORKER_MODULE = "drystream.resolver.grammar.worker"
_QUICK_AT_ONCE = 2
_SLOW_AT_ONCE = 4
_QUICK_SECONDS = 0.5
_NICENESS_WHEN_SLOW = 10
_REMEMBERED_CHARACTERS = 2**25
_LONGEST_ANSWER_BYTES = 2**24
_LONGEST_SHOWN_ERROR = 300
_RETRY_AFTER_SECONDS = 5


class _WorkerProcess:
    """The pool's end of one running `worker.py`."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._input = process.stdin
        self._output = process.stdout

    @classmethod
    async def start(cls) -> "_WorkerProcess":
        command = [sys.executable, "-P", "-m", _WORKER_MODULE]
        # NumPy's buffers for each core would count towards the limit on memory.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # xgrammar's warnings quote the client's text.
            stderr=asyncio.subprocess.DEVNULL,
            env=environment,
            limit=_LONGEST_ANSWER_BYTES,
        )
        worker = cls(process)
        greeting = await worker._output.readline()
        if not greeting:
            raise ServerError(
                f"grammars cannot be read; run python -m {_WORKER_MODULE} to see why"
            )
        return worker

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, tag: str, vocabulary_size: int) -> Json:
        """The answer has either a `lark` or an `error`."""
        question = json.dumps([tag, vocabulary_size])
        self._input.write(question.encode() + b"\n")
        try:
            line = await self._output.readline()
        except ValueError:
            self.kill()
            return {"error": "it is too large once it is spelt out"}
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        exit_code = await self._process.wait()
        if exit_code == -signal.SIGPROF:
            return {"error": "it is too complex to read in time"}
        return {"error": "it is too large, or nested too deeply"}

    def lower_priority(self) -> None:
        """A process cannot get its priority back, so this one is not used again."""
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS_WHEN_SLOW)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()


class TranslatorPool:
    """Translates grammars in worker processes, and remembers the answers.

    Grammars take turns. One that proves slow gives up its turn, and goes on at a low
    priority.
    """

    def __init__(self, vocabulary_size: int) -> None:
        self._vocabulary_size = vocabulary_size
        self._answers: LRUCache[str, Json] = LRUCache(
            _REMEMBERED_CHARACTERS, getsizeof=lambda answer: answer["size"]
        )
        self._in_progress: dict[str, asyncio.Task[Json]] = {}
        self._waiter_counts: Counter[str] = Counter()
        self._turns = asyncio.Semaphore(_QUICK_AT_ONCE)
        self._idle: list[_WorkerProcess] = []
        self._slow: set[_WorkerProcess] = set()

    async def start(self) -> None:
        """Spares the first grammar the wait for a process."""
        self._idle.append(await _WorkerProcess.start())

    async def translate(self, constraint: Constraint) -> Constraint:
        tag = constraint.structural_tag
        answer = self._answers.get(tag)
        if answer is None:
            answer = await self._shared_answer(tag)
        if "error" in answer:
            raise refuse(constraint.field, answer["error"][:_LONGEST_SHOWN_ERROR])
        owner = uuid.uuid4().hex
        return replace(constraint, structural_tag="", lark=answer["lark"], owner=owner)

    async def _shared_answer(self, tag: str) -> Json:
        """Requests with the same tag share one translation: a burst often has one tag.

        The work goes on for as long as anyone waits for it.
        """
        if tag not in self._in_progress:
            self._in_progress[tag] = asyncio.create_task(self._ask_a_worker(tag))
        work = self._in_progress[tag]
        self._waiter_counts[tag] += 1
        try:
            return await asyncio.shield(work)
        finally:
            self._waiter_counts[tag] -= 1
            if not self._waiter_counts[tag]:
                del self._waiter_counts[tag]
                del self._in_progress[tag]
                work.cancel()

    async def _ask_a_worker(self, tag: str) -> Json:
        with ExitStack() as cleanup:
            async with self._turns:
                worker = await self._free_worker()
                cleanup.callback(worker.kill)
                asking = asyncio.ensure_future(worker.ask(tag, self._vocabulary_size))
                await asyncio.wait([asking], timeout=_QUICK_SECONDS)
                if asking.done():
                    cleanup.pop_all()
                    self._idle.append(worker)
                    return self._remember(tag, asking.result())

            if len(self._slow) == _SLOW_AT_ONCE:
                raise UnavailableError(
                    "the server is overloaded with grammars that are slow to read",
                    _RETRY_AFTER_SECONDS,
                    OVERLOADED,
                )
            self._slow.add(worker)
            cleanup.callback(self._slow.remove, worker)
            worker.lower_priority()
            return self._remember(tag, await asking)

    def _remember(self, tag: str, answer: Json) -> Json:
        size = len(tag) + sum(map(len, answer.values()))
        self._answers[tag] = answer | {"size": size}
        return answer

    async def _free_worker(self) -> _WorkerProcess:
        while self._idle:
            worker = self._idle.pop()
            if worker.is_alive:
                return worker
        return await _WorkerProcess.start()
