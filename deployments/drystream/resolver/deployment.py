import asyncio
import logging
from array import array
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from drystream.config import EngineConfig, LiveConfig
from drystream.config.reload import Judge, Reloader
from drystream.errors import DrystreamError, RequestError
from drystream.messages import Chat, Json, Prepared, Request, TokenTable
from drystream.resolver import report
from drystream.resolver.breaker_matches import match_breakers
from drystream.resolver.grammar.pool import Translators
from drystream.resolver.profile import Profile
from drystream.resolver.resolver import Resolver

logger = logging.getLogger("ray.serve")
Result = TypeVar("Result")


class ResolverDeployment:
    async def __init__(self, config: EngineConfig, build_id: str) -> None:  # type: ignore[misc]
        self._profile = Profile(config)
        self._translators = Translators(self._profile.vocabulary_size)
        self._reloader = Reloader(build_id, "resolver", self._apply)
        self._judge = Judge(build_id, lambda settings: Resolver(self._profile, settings))
        await self._translators.start()

    async def reconfigure(self, settings: Json) -> None:
        self._judge.start()
        await self._reloader.reload(settings)

    def _apply(self, config: LiveConfig) -> None:
        self._resolver = Resolver(self._profile, config)
        for name, value in report.summary(self._resolver):
            logger.info("%s: %s", name, value)
        for warning in report.warnings(self._resolver):
            logger.warning("%s", warning)

    async def token_table(self) -> TokenTable:
        return self._profile.token_table()

    async def props(self) -> Json:
        return report.props(self._resolver, self._reloader.error)

    async def prepare(self, request: Request) -> Prepared | DrystreamError:
        prepared = await _answer(lambda: self._resolver.prepare(request))
        if isinstance(prepared, RequestError) or not (constraint := prepared.jobs[0].constraint):
            return prepared
        try:
            translated = await self._translators.translate(constraint)
        except DrystreamError as error:
            return error
        return replace(prepared, jobs=[replace(job, constraint=translated) for job in prepared.jobs])

    async def apply_template(self, chat: Chat) -> str | RequestError:
        return await _answer(lambda: self._resolver.apply_template(chat))

    async def count_tokens(self, chat: Chat) -> int | RequestError:
        return await _answer(lambda: self._resolver.count_tokens(chat))

    async def tokenize(self, text: str, add_special: bool, parse_special: bool) -> "array[int] | RequestError":
        return await _answer(lambda: self._resolver.tokenize(text, add_special, parse_special))

    async def match_breakers(self, breakers: list[int | str] | None) -> list[Json] | RequestError:
        return await _answer(lambda: match_breakers(self._resolver, breakers))


async def _answer(work: Callable[[], Result]) -> Result | RequestError:
    """Serve logs what a replica raises. A refusal may quote the client's text, so it is returned."""
    try:
        return await asyncio.to_thread(work)
    except RequestError as error:
        return error
