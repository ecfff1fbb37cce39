"""Which requests the proxy's middleware takes for the gateway's.

It goes by Serve's own route table.
"""

from types import SimpleNamespace

import pytest
from ray.serve._private.common import DeploymentID, EndpointInfo
from ray.serve._private.proxy_router import ProxyRouter
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from drystream.gateway.proxy.connection_age import ConnectionAges
from drystream.gateway.proxy.middleware import GatewayMiddleware


class EchoingProxy:
    def __init__(self, routes):
        self.proxy_router = ProxyRouter(
            lambda deployment, _: SimpleNamespace(deployment_name=deployment.name)
        )
        self.proxy_router.update_routes(
            {DeploymentID(name, name): EndpointInfo(routes[name]) for name in routes}
        )

    async def __call__(self, scope, receive, send):
        outcome = (
            "untouched" if b"x-session-id" in dict(scope["headers"]) else "cleaned"
        )
        await PlainTextResponse(outcome)(scope, receive, send)


@pytest.mark.parametrize(
    ("routes", "path", "outcome"),
    [
        ({"gateway": "/", "other": "/other"}, "/unknown", "cleaned"),
        ({"gateway": "/", "other": "/other"}, "/other/health", "untouched"),
        ({"gateway": "/llm"}, "/llm/health", "cleaned"),
        ({"gateway": "/llm"}, "/health", "untouched"),
        ({"other": "/other"}, "/unknown", "untouched"),
        ({"other": "/other"}, "/llm/v1/messages", "overloaded_error"),
        ({}, "/health", "unavailable_error"),
        ({}, "/", "unavailable_error"),
        ({"other": "/other"}, "/unknown/", "untouched"),
        ({}, "/-/healthz", "untouched"),
    ],
)
def test_other_applications_are_left_alone(routes, path, outcome):
    client = TestClient(GatewayMiddleware(EchoingProxy(routes)))
    assert outcome in client.get(path, headers={"x-session-id": "a"}).text


def test_kuberay_keeps_no_connection_open():
    client = TestClient(GatewayMiddleware(EchoingProxy({"gateway": "/"})))
    assert client.get("/-/healthz").headers["connection"] == "close"


def test_a_connection_ends_with_its_first_request_after_15_seconds():
    requests = [
        (0, "a"),
        (14, "a"),
        (14, "b"),
        (15, "a"),
        (16, "b"),
        (17, "a"),
        (99, "b"),
    ]
    ages = ConnectionAges(iter(time for time, _ in requests).__next__)
    assert [time for time, client in requests if ages.is_last_request(client)] == [
        15,
        99,
    ]


def test_the_reply_on_an_old_connection_closes_it(monkeypatch):
    class ReadingProxy(EchoingProxy):
        async def __call__(self, scope, receive, send):
            await receive()  # a body that is left unread closes a connection too
            await super().__call__(scope, receive, send)

    monkeypatch.setattr(
        "drystream.gateway.proxy.middleware.ConnectionAges",
        lambda: ConnectionAges(iter([0, 15]).__next__),
    )
    client = TestClient(GatewayMiddleware(ReadingProxy({"gateway": "/"})))
    assert [client.get("/props").headers.get("connection") for _ in range(2)] == [
        None,
        "close",
    ]
