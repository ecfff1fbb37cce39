"""Imports nothing heavy, so that the kernel's tests run with only torch and Triton."""

import os
from itertools import filterfalse

import pytest

import harness.servers.quick_start.sitecustomize  # noqa: F401

os.environ.update(
    RAY_USAGE_STATS_ENABLED="0", VLLM_NO_USAGE_STATS="1", HF_HUB_DISABLE_TELEMETRY="1"
)

# Tests that share a server run together, because a worker runs one at a time.
RELEASES = (
    "gpt-oss",
    "llama3.1",
    "mistral-nemo",
    "deepseek-v4",
)
# Each costs the start of an engine, and the unit tests cover what is its own.
MORE_RELEASES = (
    "kimi-k2-thinking",
    "nemotron-nano-v2",
    "ministral3",
    "glm4.6",
    "seed-oss",
    "minimax-m2",
    "minimax-m3",
    "kimi-k3",
    "hunyuan3",
    "mimo",
    "deepseek-v4.1",
    "only-tekken",
)
SERVERS = (
    "smol",
    "gemma4",
    "qwen3",
    "pieces",
    "speculating",
    "smol_on_v2",
    "windowed",
    "fragile",
    "media",
    *RELEASES,
    *MORE_RELEASES,
    "steered",
    "seeing",
)
# The quick run starts one server for each worker, since a start takes up to a minute.
QUICK_SERVERS = ("smol", "qwen3")
TIERS_OF_THEIR_OWN = ("clients", "kubernetes")


def pytest_addoption(parser):
    parser.addoption(
        "--full",
        action="store_true",
        help="also run the other servers, clusters, faults and the GPU build",
    )
    parser.addoption(
        "--clients",
        action="store_true",
        help="run real agents and front ends, and nothing else",
    )
    parser.addoption(
        "--kubernetes",
        action="store_true",
        help="run the chart on a live Kubernetes, and nothing else",
    )
    parser.addoption(
        "--every-case",
        action="store_true",
        help="give the slow V2 runner every case, and the engine more families",
    )


def pytest_ignore_collect(collection_path, config):
    if not collection_path.match("test_*.py"):
        return None
    wanted = [tier for tier in TIERS_OF_THEIR_OWN if config.getoption(f"--{tier}")]
    if _own_tier(collection_path) in (wanted or [None]):
        return None  # False would overrule --ignore
    return True


def _own_tier(file):
    """Only a folder at the top counts: `unit/kubernetes` has ordinary tests."""
    return next((x for x in TIERS_OF_THEIR_OWN if file.match(f"tests/{x}/*")), None)


def pytest_collection_modifyitems(config, items):
    for option, needs_it in (("--full", _is_slow), ("--every-case", _is_rare)):
        if not config.getoption(option):
            config.hook.pytest_deselected(items=list(filter(needs_it, items)))
            items[:] = filterfalse(needs_it, items)

    items.sort(key=lambda item: (_turn(item), "stops_its_server" in item.keywords))
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)))


def _is_slow(item):
    if _own_tier(item.path):
        return False
    starts_another_server = _shared_server(item) not in (None, *QUICK_SERVERS)
    return starts_another_server or bool(item.get_closest_marker("full"))


def _is_rare(item):
    return _shared_server(item) in MORE_RELEASES


def _group(item):
    """One worker runs all the tests of a group."""
    name = _shared_server(item)
    if name in RELEASES + MORE_RELEASES:
        return "releases"
    return name or str(item.path)


def _shared_server(item):
    if "servers" not in item.fixturenames:
        return None
    parameters = getattr(item, "callspec", None)
    wanted = {*item.fixturenames, parameters and parameters.params.get("server")}
    return next((name for name in SERVERS if name in wanted), None)


def _turn(item):
    """The pure tests come last: they are short, so the workers end together."""
    if "machine" in item.fixturenames:
        return len(SERVERS)
    if name := _shared_server(item):
        return SERVERS.index(name)
    return len(SERVERS) + 1


class _OneServerAtATime:
    def __init__(self, folders):
        self._folders = folders
        self._name = self._server = self._failure = None

    def get(self, name, start):
        if name != self._name:
            self.stop()
            self._name = name
            try:
                self._server = start(self._folders.mktemp(name))
            except Exception as error:
                self._failure = error
        if self._failure:
            raise self._failure
        return self._server

    def stop(self):
        server, self._name, self._server, self._failure = self._server, None, None, None
        if server:
            assert server.stop() == [], "Ctrl-C left processes behind"


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    running = _OneServerAtATime(tmp_path_factory)
    yield running
    running.stop()


@pytest.fixture(scope="module")
def machine(servers):
    """For tests that start engines of their own."""
    servers.stop()


@pytest.fixture(autouse=True)
def _no_idle_server(request):
    """Even an idle server would take CPU time from the other tests."""
    if not _shared_server(request.node):
        request.getfixturevalue("servers").stop()
