"""Keeps the processes that translate grammars, so that a costly one holds up no other."""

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

from drystream.errors import OVERLOADED, ServerError, UnavailableError, refuse
from drystream.messages import Constraint, Json

_WORKER = "drystream.resolver.grammar.worker"
_QUICK_AT_ONCE = 2
_SLOW_AT_ONCE = 4
_QUICK_SECONDS = 0.5
_NICENESS_WHEN_SLOW = 10
_REMEMBERED_CHARACTERS = 2**25
_LONGEST_ANSWER_BYTES = 2**24
_LONGEST_SHOWN_ERROR = 300


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._input = process.stdin
        self._output = process.stdout

    @classmethod
    async def start(cls) -> "_Worker":
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", _WORKER),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,  # xgrammar's warnings quote the client's text
            env=os.environ
            | {
                "OPENBLAS_NUM_THREADS": "1"
            },  # NumPy's buffers for each core would count as memory
            limit=_LONGEST_ANSWER_BYTES,
        )
        worker = cls(process)
        if not await worker._output.readline():
            raise ServerError(
                f"grammars cannot be read; run python -m {_WORKER} to see why"
            )
        return worker

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, *question: object) -> Json:
        self._input.write(json.dumps(question).encode() + b"\n")
        try:
            line = await self._output.readline()
        except ValueError:
            self.kill()
            return {"error": "it is too large once it is spelt out"}
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        if await self._process.wait() == -signal.SIGPROF:
            return {"error": "it is too complex to read in time"}
        return {"error": "it is too large, or nested too deeply"}

    def give_way(self) -> None:
        """A process cannot get its priority back, so this one is not used again."""
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS_WHEN_SLOW)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()


class Translators:
    """Grammars take turns. One that proves slow gives up its turn, and goes on at a low priority."""

    def __init__(self, vocabulary_size: int) -> None:
        self._vocabulary_size = vocabulary_size
        self._answers: LRUCache[str, Json] = LRUCache(
            _REMEMBERED_CHARACTERS, lambda answer: answer["size"]
        )
        self._under_way: dict[str, asyncio.Task[Json]] = {}
        self._waiting: Counter[str] = Counter()
        self._turns = asyncio.Semaphore(_QUICK_AT_ONCE)
        self._idle: list[_Worker] = []
        self._slow: set[_Worker] = set()

    async def start(self) -> None:
        """Spares the first grammar the wait for a process."""
        self._idle.append(await _Worker.start())

    async def translate(self, constraint: Constraint) -> Constraint:
        tag = constraint.structural_tag
        answer = self._answers.get(tag) or await self._shared_work(tag)
        if "error" in answer:
            raise refuse(constraint.field, answer["error"][:_LONGEST_SHOWN_ERROR])
        return replace(
            constraint, structural_tag="", lark=answer["lark"], owner=uuid.uuid4().hex
        )

    async def _shared_work(self, tag: str) -> Json:
        """A burst often has one schema. The work goes on for as long as anyone waits for it."""
        if tag not in self._under_way:
            self._under_way[tag] = asyncio.create_task(self._work_out(tag))
        work = self._under_way[tag]
        self._waiting[tag] += 1
        try:
            return await asyncio.shield(work)
        finally:
            self._waiting[tag] -= 1
            if not self._waiting[tag]:
                del self._waiting[tag], self._under_way[tag]
                work.cancel()

    async def _work_out(self, tag: str) -> Json:
        with ExitStack() as at_the_end:
            async with self._turns:
                worker = await self._free_worker()
                at_the_end.callback(worker.kill)
                asking = asyncio.ensure_future(worker.ask(tag, self._vocabulary_size))
                await asyncio.wait([asking], timeout=_QUICK_SECONDS)
                if asking.done():
                    at_the_end.pop_all()
                    self._idle.append(worker)
                    return self._remember(tag, asking.result())

            if len(self._slow) == _SLOW_AT_ONCE:
                raise UnavailableError(
                    "the server is overloaded with grammars that are slow to read",
                    5,
                    OVERLOADED,
                )
            self._slow.add(worker)
            at_the_end.callback(self._slow.remove, worker)
            worker.give_way()
            return self._remember(tag, await asking)

    def _remember(self, tag: str, answer: Json) -> Json:
        self._answers[tag] = answer | {
            "size": len(tag) + sum(map(len, answer.values()))
        }
        return answer

    async def _free_worker(self) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).is_alive:
                return worker
        return await _Worker.start()
