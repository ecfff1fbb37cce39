"""`drystream serve` on this machine, with a private Ray that ends with the command."""

import logging
import math
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil

from drystream.cli.console import (
    error_console,
    output_console,
    print_error,
    print_warning,
)
from drystream.cli.hints import HintRelay
from drystream.cli.progress import wait_for_applications
from drystream.cli.ray_processes import RayProcesses
from drystream.config import Config, ModelConfig
from drystream.config.names import application_name
from drystream.core.messages import ModelCard
from drystream.errors import ConfigError
from drystream.model.startup.cuda_toolkit import toolkit_warning
from drystream.model.startup.requirements import check_machine
from drystream.ray_serve.applications import APPLICATION, NODE_ENVIRONMENT

_RAY_HOST = "127.0.0.1"
_FIRST_REQUESTS = {
    "generation": (
        "/v1/completions",
        '{"prompt": "Once upon a time", "max_tokens": 32}',
    ),
    "embedding": ("/v1/embeddings", '{"input": "Once upon a time"}'),
    "rerank": ("/v1/rerank", '{"query": "a pet", "documents": ["a cat", "a car"]}'),
}


class _Terminated(BaseException):
    """SIGTERM: finish the running streams, then stop. Ctrl-C stops at once."""


def run(config: Config, cards: list[ModelCard]) -> None:
    """`cards` has one for each of the config's `served_models`."""
    models = _with_all_cores(config.served_models())
    config = config.with_models(models)
    for model in models:
        check_machine(model)
    if any(model.on_gpu for model in models) and (warning := toolkit_warning()):
        print_warning(warning)
    _check_ports(config)
    for name, value in NODE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)  # Ray reads them when it is imported
    # Despite its name, this is the switch that keeps Ray's own services on loopback.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    processes = RayProcesses()
    try:
        _handle_signals()
        logs = _start_ray(config)
        _handle_signals()  # Ray has installed its own
        processes.find(logs)
        processes.watch(partial(_deploy, config, cards, logs))
        with suppress(_Terminated):
            processes.watch(partial(_announce, config, cards, logs))
            _relay_hints(logs, processes)
        processes.watch(partial(_drain, config.drain_timeout))
    except (KeyboardInterrupt, _Terminated):
        pass
    finally:
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, signal.SIG_IGN)
        processes.stop(exit_status=1 if sys.exception() else 0)


def _with_all_cores(models: list[ModelConfig]) -> list[ModelConfig]:
    """A CPU model runs a thread for each of its CPUs. One core is left for the rest."""
    physical_cores = psutil.cpu_count(logical=False) or 1
    cores = min(physical_cores, len(os.sched_getaffinity(0)))
    cpu_models = [model for model in models if not model.on_gpu]
    replicas = sum(model.scaling.model.max_replicas for model in cpu_models)

    def with_its_share(model: ModelConfig) -> ModelConfig:
        if model.on_gpu or "model" in model.cpus.model_fields_set:
            return model
        share = max((cores - 1) // replicas, 1)
        cpus = model.cpus.model_copy(update={"model": share})
        return model.model_copy(update={"cpus": cpus})

    return list(map(with_its_share, models))


def _handle_signals() -> None:
    def terminate(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, terminate)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, terminate)


def _check_ports(config: Config) -> None:
    _check_port(config.host, config.port, "--host or --port")
    if config.metrics_port == config.port:
        raise ConfigError(f"metrics_port: {config.port} is the API's port too")
    if config.metrics_port:
        _check_port(_RAY_HOST, config.metrics_port, "--metrics-port")


def _check_port(host: str, port: int, flags: str) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host}:{port}: {error.strerror}; change {flags}"
        ) from None


def _start_ray(config: Config) -> Path:
    error_console.print("Starting Ray")
    import ray

    context: Any = ray.init(
        address="local",
        _node_ip_address=_RAY_HOST,
        # Nothing competes for this Ray's CPUs, so the count must only allow a scale-up.
        num_cpus=math.ceil(_most_cpus(config)),
        object_store_memory=2**28,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _metrics_export_port=config.metrics_port or None,
    )
    _check_gpus(config, int(ray.cluster_resources().get("GPU", 0)))
    return Path(context["session_dir"], "logs")


def _most_cpus(config: Config) -> float:
    total = config.cpus.gateway * config.scaling.gateway.max_replicas
    for model in config.served_models():
        total += model.cpus.resolver * model.scaling.resolver.max_replicas
        total += model.cpus.model * model.scaling.model.max_replicas
    return total


def _check_gpus(config: Config, found: int) -> None:
    for model in config.served_models():
        if found < model.gpus_per_replica:
            name = f"a replica of {model.name}" if config.models else "a model replica"
            raise ConfigError(
                f"{name} needs {model.gpus_per_replica} GPU(s), "
                f"but this machine has {found}"
            )
    always_needed = sum(
        model.gpus_per_replica * model.scaling.model.min_replicas
        for model in config.models.values()
    )
    if found < always_needed:
        raise ConfigError(
            f"at their min_replicas the models need {always_needed} GPUs, "
            f"but this machine has {found}"
        )


def _deploy(config: Config, cards: list[ModelCard], logs: Path) -> None:
    from ray import serve

    from drystream.app import bind, bind_gateway, bind_model
    from drystream.ray_serve.reload import read_applications

    if config.models:
        targets = [serve.RunTarget(bind_gateway(config), name=APPLICATION)]
        for model, card in zip(config.models.values(), cards, strict=True):
            name = application_name(APPLICATION, model.name)
            application = bind_model(model, card)
            targets.append(serve.RunTarget(application, name=name, route_prefix=None))
    else:
        targets = [serve.RunTarget(bind(config, cards[0]), name=APPLICATION)]

    serve_logger = logging.getLogger("ray.serve")
    serve_logger.addFilter(lambda record: record.levelno >= logging.ERROR)
    serve.start(http_options={"host": config.host, "port": config.port})
    serve.run_many(targets, wait_for_applications_running=False)
    try:
        failures = wait_for_applications(config, read_applications)
    except ConfigError as error:
        raise ConfigError(f"{error}\nLogs: {logs}") from None
    for failure in failures:
        print_error(failure)


def _announce(config: Config, cards: list[ModelCard], logs: Path) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    url = httpx.URL(scheme="http", host=host, port=config.port)
    while not httpx.get(url.join("/health"), trust_env=False, timeout=60).is_success:
        time.sleep(0.1)
    needs_key = config.api_key or config.api_key_sha256 or config.api_keys
    key = ' -H "Authorization: Bearer $KEY"' if needs_key else ""
    output_console.print(f"\nReady at {url}", style="bold green")
    if config.playground and any(card.kind == "generation" for card in cards):
        output_console.print(f"Playground: {url}/")
    default = (
        list(config.models).index(config.default_model) if config.default_model else 0
    )
    route, body = _FIRST_REQUESTS[cards[default].kind]
    output_console.print(f"API docs: {url}/docs")
    output_console.print(f"Logs: {logs}\n")
    output_console.print(f"  curl {url}{route}{key} -d '{body}'\n")


def _relay_hints(logs: Path, processes: RayProcesses) -> None:
    hints = HintRelay(logs)
    while True:
        processes.check()
        hints.poll()
        time.sleep(1)


def _drain(timeout: float) -> None:
    from ray import serve

    error_console.print("Finishing the running requests")
    # Models with applications of their own go on serving until the end.
    serve.delete(APPLICATION, _blocking=False)
    deadline = time.monotonic() + timeout + 10
    while APPLICATION in serve.status().applications and time.monotonic() < deadline:
        time.sleep(0.25)
