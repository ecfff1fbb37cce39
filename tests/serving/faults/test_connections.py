"""Clients that stall, leave, or send Serve's own headers.

The server's send_timeout is 2 s.
"""

import http.client
import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from drystream.gateway.proxy.middleware import GATEWAY_PATH
from harness.servers.server import sse_events

HALF_SENT = b'Content-Length: 100\r\n\r\n{"prompt":'
HALF_SENT_CHUNKS = b'Transfer-Encoding: chunked\r\n\r\na\r\n{"prompt":\r\n'


def begin(server, request_line, rest):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    connection.sendall(f"{request_line} HTTP/1.1\r\nHost: test\r\n".encode() + rest)
    return connection


def last_reply(connection):
    """The reply's status and JSON. The server has to close the connection after it."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    body = json.loads(reply.read())
    assert (reply.headers["connection"], connection.recv(1)) == ("close", b"")
    return reply.status, body


def test_an_unfinished_body_is_answered_and_its_connection_closed(qwen3):
    requests = [
        ("POST /completion", HALF_SENT),
        ("POST /v1/chat/completions", HALF_SENT_CHUNKS),
        ("POST /v1/messages", b"Content-Length: 100\r\n\r\n"),
        ("GET /health", HALF_SENT),
        ("POST /unknown", HALF_SENT_CHUNKS),
        ("POST /tokenize", b"Content-Length: 1000000000\r\n\r\n{"),
    ]
    with ExitStack() as stack:
        connections = [
            stack.enter_context(begin(qwen3, *request)) for request in requests
        ]
        statuses, bodies = zip(*map(last_reply, connections), strict=True)
    assert statuses == (408, 408, 408, 200, 404, 413)
    llama, openai, anthropic = bodies[:3]
    assert (llama["error"]["code"], openai["error"]["param"], anthropic["type"]) == (
        408,
        None,
        "error",
    )
    assert "after 10 bytes (send_timeout is 2 s)" in llama["error"]["message"]


def test_an_unfinished_body_with_no_key_is_closed(pieces):
    with begin(pieces, "POST /completion", HALF_SENT) as connection:
        assert last_reply(connection)[0] == 401


def test_a_client_that_sends_all_before_it_reads_sees_its_413(qwen3):
    size = 32 * 2**20
    with begin(
        qwen3, "POST /completion", b"Content-Length: %d\r\n\r\n" % size + b" " * size
    ) as connection:
        assert last_reply(connection)[0] == 413


@pytest.mark.full
def test_a_trickle_is_ended_but_a_slow_upload_is_not(qwen3):
    def slow_upload():
        for _ in range(24):
            yield b" " * 1024
            time.sleep(0.5)
        yield b"{}"

    with (
        ThreadPoolExecutor(1) as pool,
        begin(qwen3, "POST /tokenize", HALF_SENT) as connection,
    ):
        upload = pool.submit(qwen3.http.post, "/tokenize", content=slow_upload())
        sent = 0
        while not select.select([connection], [], [], 0.7)[0]:
            sent += connection.send(b" ")
            assert sent < 40
        assert sent > 5
        assert last_reply(connection)[0] == 408
        assert upload.result().json() == {"tokens": [], "count": 0}


def test_a_client_cannot_turn_off_cancelling(qwen3):
    body = {"prompt": "Say", "stream": True} | qwen3.say("a", repeat=True, pause=0.02)
    with qwen3.http.stream(
        "POST",
        "/completion",
        json=body,
        headers={"X-Request-Disconnect-Disabled": "?1"},
    ) as reply:
        assert "content" in next(reply.iter_lines())
    qwen3.wait_until_idle()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("X-Request-Timeout-Seconds", b"0.001"),
        ("serve_multiplexed_model_id", b"\xff"),
        ("Serve-Multiplexed-Model-Id", b"\xff"),
        ("x-session-id", b"\xff"),
        ("X_Session_Id", b"\xff"),
    ],
)
def test_serve_does_not_see_its_control_headers(qwen3, name, value):
    """If it did, it would time out, or fail to decode the value."""
    reply = qwen3.http.post(
        "/completion", json={"prompt": "Say"} | qwen3.say("fine"), headers={name: value}
    )
    assert reply.raise_for_status().json()["content"] == "fine"


@pytest.mark.parametrize(
    "request_id",
    [b"\xff\xfe", "é".encode(), b"long" * 10_000],
    ids=["bytes", "accent", "long"],
)
def test_any_request_id_is_echoed(qwen3, request_id):
    body = {"prompt": "Say"} | qwen3.say("fine")
    reply = qwen3.http.post(
        "/completion", json=body, headers={b"x-request-id": request_id}
    )
    assert reply.raise_for_status().json()["content"] == "fine"
    assert [value for name, value in reply.headers.raw if name == b"x-request-id"] == [
        request_id
    ]
    assert "long" * 100 not in qwen3.logs("replica_*")


def test_a_request_that_leaves_does_not_end_another_with_its_id(qwen3):
    stays = {"prompt": "Say", "stream": True} | qwen3.say("a" * 120, pause=0.03)
    leaves = {"prompt": "Say", "stream": True} | qwen3.say("b", repeat=True)
    with (
        httpx.Client(
            base_url=qwen3.url, headers={"x-request-id": "same"}, timeout=60
        ) as client,
        client.stream("POST", "/completion", json=stays) as staying,
    ):
        with client.stream("POST", "/completion", json=leaves) as leaving:
            assert '"content":"b' in next(leaving.iter_lines())
        assert (
            "".join(event["content"] for event in sse_events(staying.iter_lines()))
            == "a" * 120
        )


def test_no_404_while_the_server_starts(qwen3):
    assert set(qwen3.health_while_loading) <= {None, 503, 200}


def test_the_proxy_knows_every_route(qwen3):
    paths = qwen3.http.get("/openapi.json").json()["paths"]
    assert [path for path in paths if not GATEWAY_PATH.fullmatch(path)] == []
