"""The resolver's deployment, which turns requests into jobs for the engine."""

import asyncio
import logging
from array import array
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from drystream.config import EngineConfig, LiveConfig, validate
from drystream.core.messages import (
    Chat,
    Json,
    PoolingJob,
    PoolingRequest,
    Prepared,
    Request,
    TokenTable,
    Vision,
)
from drystream.errors import ConfigError, DrystreamError, RequestError, UnavailableError
from drystream.monitoring.tracing import (
    TraceHeaders,
    note_error,
    span_of_call,
    start_tracing,
)
from drystream.ray_serve.link.serve_replica import LinkedDeployment, replica_id
from drystream.ray_serve.nodes import check_this_node
from drystream.ray_serve.reload import ConfigValidator, FirstValues, Reloader
from drystream.ray_serve.replica_tuning import tune_replica
from drystream.resolver import report
from drystream.resolver.adapters import adapter_resolver, all_resolvers
from drystream.resolver.grammar.pool import TranslatorPool, ValidatorPool
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from drystream.resolver.settings.breaker_matches import match_breakers

logger = logging.getLogger("ray.serve")
Result = TypeVar("Result")


def _traced(
    method: Callable[..., Awaitable[Result]],
) -> Callable[..., Awaitable[Result]]:
    """The method takes the keyword `trace`, and gets a span in that trace."""

    @wraps(method)
    async def traced(*arguments: object, trace: TraceHeaders | None = None) -> Result:
        with span_of_call(f"resolver {method.__name__}", trace) as span:
            answer = await method(*arguments)
            if isinstance(answer, DrystreamError):
                note_error(span, answer)
            return answer

    return traced


class ResolverDeployment(LinkedDeployment):
    """In each call, `adapter` is the request's adapter, or None for the base model."""

    async def __init__(  # type: ignore[misc]
        self, config: EngineConfig, build_id: str, model: object = None
    ) -> None:
        """With several models, it gets `model` only so that Serve deploys that too."""
        check_this_node()
        tune_replica()
        start_tracing(replica_id())
        self._facts = ModelFacts(config)
        self._translators = TranslatorPool(self._facts.vocabulary_size)
        self._validators = ValidatorPool()
        self._resolvers: dict[str | None, Resolver | ConfigError] = {}
        self._commits = FirstValues(build_id)
        self._reloader = Reloader(build_id, "resolver", self._apply)
        checks: dict[str, Callable[[Json], object]] = {"resolver": self._check}
        if model is None:
            checks["gateway"] = _check_gateway
            # Among several models, many never see a grammar, so they start none.
            await self._translators.start()
        self._validator = ConfigValidator(build_id, checks)

    async def reconfigure(self, settings: Json) -> None:
        await self._validator.start()
        await self._reloader.reload(settings)

    def _check(self, settings: Json) -> None:
        config = validate(LiveConfig, settings, "user_config")
        all_resolvers(self._facts, config, self._commits)

    async def _apply(self, settings: Json) -> None:
        config = validate(LiveConfig, settings, "user_config")
        self._resolvers = await asyncio.to_thread(self._build_resolvers, config)

    def _build_resolvers(
        self, config: LiveConfig
    ) -> dict[str | None, Resolver | ConfigError]:
        base = Resolver(self._facts, config)
        _log_summary(base)
        for warning in report.warnings(base):
            logger.warning("%s", warning)
        resolvers: dict[str | None, Resolver | ConfigError] = {None: base}
        for name in config.adapters:
            try:
                resolver = adapter_resolver(self._facts, config, name, self._commits)
                _log_summary(resolver)
                resolvers[name] = resolver
            except ConfigError as error:
                # Its files can go after they were validated. The base must still start.
                logger.error("%s", error)
                resolvers[name] = error
        return resolvers

    @_traced
    async def token_table(self) -> TokenTable:
        return self._facts.token_table()

    @_traced
    async def table_id(self) -> str:
        return self._facts.table_id

    @_traced
    async def props(
        self, max_ongoing_requests: int, adapter: str | None
    ) -> Json | DrystreamError:
        error = self._reloader.error
        return await self._answer(adapter, report.props, error, max_ongoing_requests)

    @_traced
    async def prepare(
        self, request: Request, adapter: str | None = None
    ) -> Prepared | DrystreamError:
        prepared = await self._answer(adapter, Resolver.prepare, request)
        if isinstance(prepared, DrystreamError):
            return prepared
        constraint = prepared.jobs[0].constraint
        if not constraint:
            return prepared
        try:
            translated = await self._translators.translate(constraint)
        except DrystreamError as error:
            return error
        jobs = [replace(job, constraint=translated) for job in prepared.jobs]
        return replace(prepared, jobs=jobs)

    @_traced
    async def prepare_pooling(
        self, request: PoolingRequest, adapter: str | None
    ) -> tuple[str, PoolingJob] | DrystreamError:
        return await self._answer(adapter, Resolver.prepare_pooling, request)

    @_traced
    async def vision(self, adapter: str | None) -> Vision | DrystreamError | None:
        return await self._answer(adapter, Resolver.vision)

    @_traced
    async def validate(self, value: str, schema: str) -> str | DrystreamError:
        try:
            return await self._validators.fault_in(value, schema)
        except DrystreamError as error:
            return error

    @_traced
    async def apply_template(
        self, chat: Chat, adapter: str | None
    ) -> str | DrystreamError:
        return await self._answer(adapter, Resolver.apply_template, chat)

    @_traced
    async def tokenize_chat(
        self, chat: Chat, adapter: str | None
    ) -> "array[int] | DrystreamError":
        return await self._answer(adapter, Resolver.tokenize_chat, chat)

    @_traced
    async def tokenize(
        self, text: str, add_special: bool, parse_special: bool, adapter: str | None
    ) -> "array[int] | DrystreamError":
        return await self._answer(
            adapter, Resolver.tokenize, text, add_special, parse_special
        )

    @_traced
    async def match_breakers(
        self, breakers: list[int | str] | None, adapter: str | None
    ) -> list[Json] | DrystreamError:
        return await self._answer(adapter, match_breakers, breakers)

    async def _answer(
        self, adapter: str | None, work: Callable[..., Result], *arguments: object
    ) -> Result | DrystreamError:
        """A refusal is returned: it may quote the client, and Serve logs a raise."""
        resolver = self._resolvers.get(adapter)
        if resolver is None:
            return UnavailableError(
                f"the adapter {adapter} is still being checked, "
                "or its settings were refused"
            )
        if isinstance(resolver, ConfigError):
            return resolver
        try:
            return await asyncio.to_thread(work, resolver, *arguments)
        except RequestError as error:
            return error


def _check_gateway(settings: Json) -> None:
    validate(LiveConfig, settings, "the gateway's user_config")


def _log_summary(resolver: Resolver) -> None:
    for name, value in report.summary(resolver):
        logger.info("%s: %s", name, value)
