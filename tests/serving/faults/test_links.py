"""The way that calls take between the proxy and the three deployments."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.servers.server import is_loopback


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
