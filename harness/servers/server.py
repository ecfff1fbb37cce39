"""`drystream serve` as a user runs it, on loopback, and how tests talk to it."""

import ipaddress
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from harness.data import ROOT

COMMAND = str(Path(sys.executable).with_name("drystream"))
ENVIRONMENT = {
    key: value
    for key, value in os.environ.items()
    if not key.startswith(("DRYSTREAM_", "OTEL_"))
} | {
    "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'harness/servers/quick_start'}",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "RAY_metrics_report_interval_ms": "1000",
    # Ray keeps a gauge for two exports, so Serve must set its own as often as Ray
    # exports.
    "RAY_SERVE_STATUS_GAUGE_REPORT_INTERVAL_S": "1",
    # Beside another test's cluster, a proxy can need more than Serve's three times 5 s.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "30",
    # These two loops are a fifth of what an idle server costs.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "RAY_raylet_report_resources_period_milliseconds": "500",
}
# For engines that run at the same time, which vLLM would pin to the same core.
SIDE_BY_SIDE = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
FIRST_START_SECONDS = 1800  # on a GPU, every kernel has to be compiled
# vLLM logs these. `test_vllm_internals.py` checks that it still does.
WATCHING_COMPILATION = "Kernel JIT monitor activated"
LATE_COMPILATION = "JIT compilation during inference"
LOOPBACK_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
PUPPET = ("--engine-arg", 'logits_processors=["harness.puppets.puppet:Puppet"]')


def run_module(python, module, *arguments, variables):
    """Runs it to its end, from the project's root. It must succeed."""
    result = subprocess.run(
        [python, "-m", module, *arguments],
        env=ENVIRONMENT | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-3000:]
    return result


def free_port():
    """Outside the ranges of the kernel and of Ray, which could take it first."""
    # Each of pytest's workers has ports of its own, for the same reason.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    while True:
        port = random.SystemRandom().randrange(20_000 + worker, 30_000, workers)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(condition, seconds=30, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
    return result


def run_command(*arguments, environment=None, **options):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command,
        env=ENVIRONMENT | (environment or {}),
        capture_output=True,
        text=True,
        **options,
    )


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def sse_events(lines):
    for line in lines:
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


def scrape(port):
    text = (
        httpx.get(f"http://127.0.0.1:{port}/metrics", headers=ray_token())
        .raise_for_status()
        .text
    )
    return [
        sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]


def ray_token():
    return {
        "Authorization": (
            f"Bearer {(Path.home() / '.ray/auth_token').read_text().strip()}"
        )
    }


class Endpoint:
    """A running drystream, however it was started."""

    _seeds = itertools.count(1_000_000)

    def __init__(self, folder, model=None, api_key=None):
        self.folder, self.model, self.port = Path(folder), model, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=180, limits=httpx.Limits()
        )

    def health(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health").status_code

    def post(self, route, **body):
        response = self.http.post(route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, route, **body):
        response = self.http.post(route, json=body | {"stream": True})
        assert response.status_code == 200, response.text
        return list(sse_events(response.text.split("\n")))

    def props(self):
        return self.http.get("/props").raise_for_status().json()

    def say(self, *pieces, n=1, repeat=False, pause=0, work=0, crash_at=None):
        """The request fields that make the model say these pieces and end its turn.

        Each step sleeps for `pause` seconds, and computes for `work`. The step
        `crash_at` kills the engine.
        """
        seeds = list(itertools.islice(self._seeds, n))  # one for each choice
        tokens = self.model.tokens(pieces) + [self.model.end_token] * (not repeat)
        script = {
            "tokens": tokens,
            "repeat": repeat,
            "pause": pause,
            "work": work,
            "crash_at": crash_at,
        }
        for seed in seeds:
            (self.folder / f"{seed}.json").write_text(json.dumps(script))
        return {"seed": seeds[0], "temperature": 0} | ({"n": n} if n > 1 else {})

    @contextmanager
    def saying(self, *pieces):
        """Makes the model say this to every request that has no seed."""
        script = (self.folder / f"{self.say(*pieces)['seed']}.json").rename(
            self.folder / "None.json"
        )
        try:
            yield
        finally:
            script.unlink()

    @contextmanager
    def answering(self, pieces_by_cue):
        """Makes the model answer whichever cue stands last in its prompt.

        Gives a function that lists those prompts.
        """
        prompts = self.folder / "prompts.jsonl"
        prompts.write_text("")
        by_cue = {
            cue: [*self.model.tokens(pieces), self.model.end_token]
            for cue, pieces in pieces_by_cue.items()
        }
        with self.saying("There is no cue."):
            file = self.folder / "None.json"
            cues = {
                "by_cue": by_cue,
                "tokenizer": str(self.model.folder / "tokenizer.json"),
            }
            file.write_text(json.dumps(json.loads(file.read_text()) | cues))
            yield lambda: list(map(json.loads, prompts.read_text().splitlines()))

    def wait_until_idle(self, seconds=15):
        """The puppet touches a file at each step of the engine."""
        eventually(
            lambda: time.time() - (self.folder / "last-step").stat().st_mtime > 1,
            seconds,
        )


class NamedModel(Endpoint):
    """One of a server's several models. Each request names it."""

    def __init__(self, server, name, model):
        self.server, self.name, self.model = server, name, model
        self.folder, self.http = server.folder, server.http

    def post(self, route, **body):
        return super().post(route, model=self.name, **body)

    def stream(self, route, **body):
        return super().stream(route, model=self.name, **body)

    def props(self):
        response = self.http.get("/props", params={"model": self.name})
        return response.raise_for_status().json()

    @property
    def output(self):
        return self.server.output


class Server(Endpoint):
    def __init__(
        self,
        folder,
        *arguments,
        model=None,
        environment=None,
        api_key=None,
        wait=True,
        program=(COMMAND,),
    ):
        super().__init__(folder, model, api_key)
        self.metrics_port = free_port()
        self._output = self.folder / "output.txt"
        command = [
            *program,
            "serve",
            "--port",
            self.port,
            "--metrics-port",
            self.metrics_port,
            *arguments,
        ]
        command += ["--model", model.folder] if model else []
        command += ["--api-key", api_key] if api_key else []
        with self._output.open("w") as output:
            self.process = psutil.Popen(
                list(map(str, command)),
                env=ENVIRONMENT | {"PUPPET_SCRIPTS": str(folder)} | (environment or {}),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.health_while_loading = []
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, seconds=400):
        try:
            eventually(self._is_ready, seconds, pause=0.5)
        except BaseException:
            self.stop()
            raise

    def _is_ready(self):
        assert self.process.poll() is None, self.output
        self.health_while_loading.append(self.health())
        return "Ready at" in self.output

    @property
    def output(self):
        return self._output.read_text()

    @property
    def ray_address(self):
        (raylet,) = self.descendants("--raylet_socket_name")
        return next(
            word for word in raylet.cmdline() if word.startswith("--gcs-address=")
        ).partition("=")[2]

    def logs(self, pattern="*"):
        folder = Path(self.output.partition("Logs: ")[2].splitlines()[0])
        return "\n".join(
            file.read_text(errors="replace")
            for file in folder.rglob(pattern)
            if file.is_file()
        )

    def descendants(self, title=""):
        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()) and is_alive(process):
                    found.append(process)
        return found

    def metric(self, name, **labels):
        samples = scrape(self.metrics_port)
        return sum(
            each.value
            for each in samples
            if each.name == name and labels.items() <= each.labels.items()
        )

    def stop(self):
        """Presses Ctrl-C, which a terminal sends to the whole group.

        Returns the processes that outlived it.
        """
        self.http.close()
        if self.process.poll() is not None:
            return []
        descendants = self.descendants()
        os.killpg(self.process.pid, signal.SIGINT)
        with suppress(psutil.TimeoutExpired):
            self.process.wait(60)
        left = [
            process for process in (self.process, *descendants) if is_alive(process)
        ]
        kill_all(left)
        return left
