"""Which requests the proxy's middleware takes for the gateway's, by Serve's own route table."""

from types import SimpleNamespace

import pytest
from ray.serve._private.common import DeploymentID, EndpointInfo
from ray.serve._private.proxy_router import ProxyRouter
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from drystream.gateway.proxy import GatewayMiddleware


class EchoingProxy:
    def __init__(self, routes):
        self.proxy_router = ProxyRouter(lambda deployment, _: SimpleNamespace(deployment_name=deployment.name))
        self.proxy_router.update_routes({DeploymentID(name, name): EndpointInfo(routes[name]) for name in routes})

    async def __call__(self, scope, receive, send):
        outcome = "untouched" if b"x-session-id" in dict(scope["headers"]) else "cleaned"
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
