"""Keeps the worker processes, so that a costly job holds up no other."""

import asyncio
import json
import os
import pickle
import signal
import sys
import uuid
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from drystream.core.messages import Constraint, Json
from drystream.errors import OVERLOADED, ServerError, UnavailableError, refuse

_WORKER_MODULE = "drystream.resolver.grammar.worker"
_SECONDS_TO_TRANSLATE = 15
_SECONDS_TO_VALIDATE = 2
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
            # A panic quotes the client's text.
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

    async def ask(self, job: str, seconds: int, *arguments: object) -> Json:
        """The answer has either a `result` or an `error`."""
        self._input.write(pickle.dumps((job, seconds, arguments)))
        try:
            line = await self._output.readline()
        except ValueError:
            self.kill()
            return {"error": "it is too large once it is spelt out"}
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        exit_code = await self._process.wait()
        if exit_code == -signal.SIGPROF:
            return {"error": f"it is too complex to {job} in {seconds} s"}
        return {"error": "it is too large, or nested too deeply"}

    def lower_priority(self) -> None:
        """A process cannot get its priority back, so this one is not used again."""
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS_WHEN_SLOW)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()


class WorkerPool:
    """Jobs take turns. One that proves slow gives up its turn, and its priority."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_QUICK_AT_ONCE)
        self._idle: list[_WorkerProcess] = []
        self._slow: set[_WorkerProcess] = set()

    async def start(self) -> None:
        """Spares the first job the wait for a process."""
        self._idle.append(await _WorkerProcess.start())

    async def _ask(self, *question: Any) -> Json:
        with ExitStack() as cleanup:
            async with self._turns:
                worker = await self._free_worker()
                cleanup.callback(worker.kill)
                asking = asyncio.ensure_future(worker.ask(*question))
                await asyncio.wait([asking], timeout=_QUICK_SECONDS)
                if asking.done():
                    cleanup.pop_all()
                    self._idle.append(worker)
                    return asking.result()

            if len(self._slow) == _SLOW_AT_ONCE:
                raise UnavailableError(
                    "the server is overloaded with slow grammars and schemas",
                    _RETRY_AFTER_SECONDS,
                    OVERLOADED,
                )
            self._slow.add(worker)
            cleanup.callback(self._slow.remove, worker)
            worker.lower_priority()
            return await asking

    async def _free_worker(self) -> _WorkerProcess:
        while self._idle:
            worker = self._idle.pop()
            if worker.is_alive:
                return worker
        return await _WorkerProcess.start()


class ValidatorPool(WorkerPool):
    """It has workers of its own, so that no finished reply waits behind a grammar."""

    async def fault_in(self, value: str, schema: str) -> str:
        """Why the value does not fit the schema, or "" if it does."""
        answer = await self._ask("validate", _SECONDS_TO_VALIDATE, schema, value)
        return str(answer.get("error", ""))[:_LONGEST_SHOWN_ERROR]


class TranslatorPool(WorkerPool):
    """Has the grammars of replies written, and remembers the answers."""

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self._vocabulary_size = vocabulary_size
        self._answers: LRUCache[bytes, Json] = LRUCache(
            _REMEMBERED_CHARACTERS, getsizeof=lambda answer: answer["size"]
        )
        self._in_progress: dict[bytes, asyncio.Task[Json]] = {}

    async def translate(self, constraint: Constraint) -> Constraint:
        """Requests with the same demands share one translation, as in a burst."""
        demands = constraint.demands
        answer = self._answers.get(demands)
        if answer is None:
            if demands not in self._in_progress:
                self._in_progress[demands] = asyncio.create_task(self._write(demands))
            answer = await asyncio.shield(self._in_progress[demands])
        if "error" in answer:
            raise refuse(constraint.field, answer["error"][:_LONGEST_SHOWN_ERROR])
        owner = uuid.uuid4().hex
        return replace(constraint, demands=b"", lark=answer["result"], owner=owner)

    async def _write(self, demands: bytes) -> Json:
        question = ("translate", _SECONDS_TO_TRANSLATE, demands, self._vocabulary_size)
        try:
            answer = await self._ask(*question)
        finally:
            del self._in_progress[demands]
        size = len(demands) + sum(map(len, answer.values()))
        self._answers[demands] = answer | {"size": size}
        return answer
