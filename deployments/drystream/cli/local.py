"""`drystream serve` on this machine: a private Ray that lives as long as the command."""

import logging
import math
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from drystream.cli.console import error_console, output_console
from drystream.cli.hints import HintRelay
from drystream.cli.progress import Progress, wait_until_running
from drystream.config import Config
from drystream.errors import ConfigError
from drystream.model.requirements import check_machine
from drystream.model.toolkit import toolkit_warning
from drystream.resolver.profile import Profile
from drystream.serve_config import APPLICATION, NODE_ENVIRONMENT


class _Terminated(BaseException):
    """SIGTERM: finish the running streams, then stop. Ctrl-C stops at once."""


def run(config: Config, profile: Profile) -> None:
    profile.require_servable()
    check_machine(config)
    if config.on_gpu and (warning := toolkit_warning()):
        error_console.print(f"warning: {warning}", style="yellow")
    _check_port(config.host, config.port)
    for name, value in NODE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)  # Ray reads them when it is imported
    # Despite its name, this is the one switch that keeps Ray's own services on loopback.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    config = _with_all_cores(config)
    try:
        _handle_signals()
        logs = _start_ray(config)
        _handle_signals()  # Ray has installed its own
        _deploy(config, profile, logs)
        with suppress(_Terminated):
            _announce(config, logs)
            _watch_ray(logs)
        _drain(config.drain_timeout)
    except (KeyboardInterrupt, _Terminated):
        pass
    finally:
        _stop_everything()


def _with_all_cores(config: Config) -> Config:
    """A CPU model runs as many threads as it has CPUs. One core stays free for everything else."""
    if config.on_gpu or "model" in config.cpus.model_fields_set:
        return config
    cores = min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))
    share = max((cores - 1) // config.scaling.model.max_replicas, 1)
    return config.model_copy(update={"cpus": config.cpus.model_copy(update={"model": share})})


def _handle_signals() -> None:
    def terminate(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, terminate)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, terminate)


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}; change --host or --port") from None


def _start_ray(config: Config) -> Path:
    error_console.print("Starting Ray")
    import ray

    context: Any = ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        # Nothing competes for this Ray's CPUs, so they are only a count that must not stop a scale-up.
        num_cpus=math.ceil(sum(cpus * getattr(config.scaling, name).max_replicas for name, cpus in config.cpus)),
        object_store_memory=2**28,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _metrics_export_port=config.metrics_port or None,
    )
    needed = config.tensor_parallel_size * config.pipeline_parallel_size
    if config.on_gpu and (found := int(ray.cluster_resources().get("GPU", 0))) < needed:
        raise ConfigError(f"a model replica needs {needed} GPU(s), but this machine has {found}")
    return Path(context["session_dir"], "logs")


def _deploy(config: Config, profile: Profile, logs: Path) -> None:
    from ray import serve

    from drystream.app import bind

    def look() -> Progress:
        status = serve.status().applications[APPLICATION]
        deployments = {name: (each.status, each.message) for name, each in status.deployments.items()}
        return Progress(status.status, status.message, deployments)

    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    serve.start(http_options={"host": config.host, "port": config.port})
    serve.run_many([serve.RunTarget(bind(config, profile), name=APPLICATION)], wait_for_applications_running=False)
    try:
        wait_until_running(look)
    except ConfigError as error:
        raise ConfigError(f"{error}\nLogs: {logs}") from None


def _announce(config: Config, logs: Path) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    url = httpx.URL(scheme="http", host=host, port=config.port)
    while not httpx.get(url.join("/health"), trust_env=False, timeout=60).is_success:
        time.sleep(0.1)
    key = ' -H "Authorization: Bearer $KEY"' if config.api_key or config.api_key_sha256 else ""
    output_console.print(f"\nReady at {url}", style="bold green")
    if config.playground:
        output_console.print(f"Playground: {url}/")
    output_console.print(
        f"API docs: {url}/docs\nLogs: {logs}\n\n"
        f"""  curl {url}/v1/completions{key} -d '{{"prompt": "Once upon a time", "max_tokens": 32}}'\n"""
    )


def _watch_ray(logs: Path) -> None:
    """Without these two Ray is gone, and a supervisor should see this command fail."""
    vital = [child for child in psutil.Process().children() if child.name() in ("raylet", "gcs_server")]
    hints = HintRelay(logs)
    while all(child.status() != psutil.STATUS_ZOMBIE for child in vital):
        hints.look()
        time.sleep(1)
    raise ConfigError(f"Ray stopped unexpectedly.\nLogs: {logs}")


def _drain(timeout: float) -> None:
    from ray import serve

    error_console.print("Finishing the running requests")
    serve.delete(APPLICATION, _blocking=False)
    deadline = time.monotonic() + timeout + 10
    while APPLICATION in serve.status().applications and time.monotonic() < deadline:
        time.sleep(0.25)


def _stop_everything() -> None:
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.SIG_IGN)
    import ray

    # Listed first: once Ray is gone, vLLM's processes are no longer our descendants.
    descendants = psutil.Process().children(recursive=True)
    ray.shutdown()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(descendants, timeout=5)
