"""The way that calls take between the proxy and the three deployments."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.clients import replies
from harness.servers.server import ENVIRONMENT, LOOPBACK_RAY, eventually, is_loopback

CHANGE_THE_LINKS_PORTS = """
import asyncio, sys, ray

async def close(listener):
    listener.address = listener._server.sockets[0].getsockname()
    listener._server.close()
    for connection in listener.connections:
        connection.close()

async def reopen(listener):
    loop = asyncio.get_running_loop()
    listener._server = await loop.create_server(listener._connection, *listener.address)

def run(actor, change):
    replica = actor._replica_impl
    listener = replica._user_callable_wrapper._callable._listener
    asyncio.run_coroutine_threadsafe(change(listener), replica._event_loop).result()

ray.init(address=sys.argv[1], namespace="serve", log_to_driver=False)
for name in ray.util.list_named_actors():
    if name.startswith("SERVE_REPLICA"):
        ray.get(ray.get_actor(name).__ray_call__.remote(run, globals()[sys.argv[2]]))
"""


def test_calls_go_over_links_which_stay_on_loopback(qwen3):
    qwen3.post("/completion", prompt="Hello", n_predict=2)
    replicas = qwen3.descendants("ray::ServeReplica")
    assert len(replicas) == 3
    for replica in replicas:
        sockets = replica.net_connections("tcp")
        # Only Serve's gRPC port is open to other machines, and nothing has used it.
        [grpc_port] = {
            each.laddr.port
            for each in sockets
            if each.status == psutil.CONN_LISTEN and not is_loopback(each.laddr.ip)
        }
        callers = [each.raddr for each in sockets if each.laddr.port == grpc_port]
        assert not any(callers), replica.cmdline()


@pytest.fixture
def closed_ports(fragile):
    command = [sys.executable, "-c", CHANGE_THE_LINKS_PORTS, fragile.ray_address]
    subprocess.check_call([*command, "close"], env=ENVIRONMENT | LOOPBACK_RAY)
    yield
    subprocess.check_call([*command, "reopen"], env=ENVIRONMENT | LOOPBACK_RAY)


@pytest.mark.usefixtures("closed_ports")
def test_a_link_that_cannot_connect_gives_way_to_serves_transport(fragile):
    for streamed in (False, True):
        reply = replies.completion(fragile, streamed, **fragile.say("Yes"))
        assert reply == {"content": "Yes", "finish_reason": "stop"}
    eventually(
        lambda: all(
            fragile.metric("ray_drystream_link_fallbacks_total", target=target)
            for target in ("gateway", "resolver", "model")
        )
    )


@pytest.mark.parametrize("size", [100, 2**16, 2**16 + 1, 2**19])
@pytest.mark.parametrize("pause", [0, 0.2])
def test_a_body_arrives_whole_whatever_its_size_and_pace(qwen3, size, pause):
    body = json.dumps({"content": "Hello there"}).encode().rjust(size)

    def parts():
        yield body[:-10]
        time.sleep(pause)
        yield body[-10:]

    reply = qwen3.http.post("/tokenize", content=parts())
    assert reply.json() == qwen3.post("/tokenize", content="Hello there")


@pytest.mark.full
def test_a_burst_is_not_sent_to_a_full_resolver_again_and_again(qwen3):
    def rejections():
        return qwen3.logs("replica_*_resolver_*.log").count("Replica at capacity")

    def count_tokens(number):
        return len(qwen3.post("/tokenize", content="word " * 3000)["tokens"])

    before = rejections()
    with ThreadPoolExecutor(200) as pool:
        counts = list(pool.map(count_tokens, range(400)))
    assert len(set(counts)) == 1
    assert rejections() - before < len(counts) / 2


def test_an_access_line_is_written_once(qwen3):
    headers = {"x-request-id": "written-once"}
    qwen3.http.post(
        "/completion", json={"prompt": "Hi", "n_predict": 1}, headers=headers
    )
    time.sleep(0.5)
    assert qwen3.logs("replica_*.log").count("written-once -- ") == 3
    assert "written-once" not in qwen3.logs("worker-*.err")
