"""Which model a request gets, and what a key may see and do.

The resolvers are real, and no test needs an engine.
"""

import asyncio
from itertools import accumulate
from unittest.mock import Mock

import httpx
import pytest
from starlette.testclient import TestClient

from drystream import RequestError, UnavailableError
from drystream.config import GatewayConfig, LiveConfig
from drystream.config.keys import key_digest
from drystream.core.messages import ModelCard
from drystream.gateway.http import body as bodies
from drystream.gateway.http.api import create_app
from drystream.gateway.http.request_context import RequestContext
from drystream.gateway.models.backend import ModelStatus
from drystream.gateway.models.catalog import Catalog
from drystream.gateway.models.status import model_status
from drystream.resolver import report
from harness.clients.replies import HELLO

POSTS = [
    *(
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/messages/count_tokens",
    ),
    *("/completion", "/tokenize", "/detokenize", "/apply-template", "/breakers"),
]
BODY = {"messages": HELLO, "input": "Hi", "max_tokens": 1}
ADAPTERS = {"tuned": {"path": "path"}}
MODELS = {"pieces": {"max_body_bytes": 1000}, "qwen3": {"adapters": ADAPTERS}}
KEYS = {
    "ann": {"sha256": key_digest("ann's")},
    "bob": {"sha256": key_digest("bob's"), "models": ["tuned"]},
}


class ResolverOnly:
    """It ends a generating request where the engine would take over.

    It says who was asked.
    """

    def __init__(self, name, resolver):
        self._name, self._resolver = name, resolver

    async def model_status(self):
        return ModelStatus("ready", is_deployed=True, replicas=len(self._name))

    metrics_of = None  # its status names no replica

    async def ask_resolver(self, method, *arguments):
        facts = self._resolver.facts
        if method == "props":
            return report.props(self._resolver, "adapters.secret: it is bad")
        if method in ("table_id", "token_table"):
            return facts.table_id if method == "table_id" else facts.token_table()
        salt = getattr(arguments[0], "cache_salt", None)
        raise RequestError(
            f"asked {self._name} for {arguments[-1]} with {salt}", status=418
        )


@pytest.fixture
def catalog(tiny):
    return Catalog(
        lambda entry: ResolverOnly(entry, tiny[entry or "pieces"].resolver),
        Mock(),
        Mock(),
        None,
    )


def serve(catalog, key=None, **settings):
    catalog.serve_several(GatewayConfig(models=MODELS, **settings))
    return TestClient(create_app(catalog), headers={"x-api-key": key} if key else {})


def message(response):
    return response.json()["error"]["message"]


@pytest.mark.parametrize("route", POSTS)
def test_every_route_reads_the_name(catalog, route):
    client = serve(catalog)
    body = BODY | {"prompt": "Hi"} if "completion" in route else BODY
    unknown = client.post(route, json=body | {"model": "gpt-5"})
    assert unknown.status_code == 404
    assert (
        message(unknown)
        == 'model: "gpt-5" is not served here; the models are: pieces, qwen3, tuned'
    )
    assert client.post(route, json=body | {"model": 7}).status_code == 400
    if route == "/detokenize":
        texts = [
            client.post(route, json={"tokens": [198], "model": name}).json()["content"]
            for name in MODELS
        ]
        assert texts == ["\ufffd", "\n"]
        return
    for name, asked in {
        None: "pieces for None",
        "": "pieces for None",
        " tuned ": "qwen3 for tuned",
    }.items():
        assert asked in message(client.post(route, json=body | {"model": name}))
    assert "qwen3 for None" in message(
        client.post(route, params={"model": "qwen3"}, json=body | {"model": ""})
    )


def test_a_server_with_one_name_ignores_the_field_until_it_has_an_adapter(catalog):
    catalog.serve_one(LiveConfig(), "org/name", ModelCard(8, 9))
    client = TestClient(create_app(catalog))
    assert client.post("/tokenize", json={"model": "any"}).status_code == 418
    assert client.get("/props?model=any").status_code == 200
    assert client.get("/health").json() == {"status": "ok", "model": "ready"}
    catalog.serve_one(
        LiveConfig(alias="base", adapters=ADAPTERS), "org/name", ModelCard(8, 9)
    )
    assert message(client.get("/props?model=any")).endswith(
        "the models are: base, tuned"
    )


def test_the_default_model_comes_first(catalog):
    client = serve(catalog, default_model="qwen3")
    assert [each["id"] for each in client.get("/v1/models").json()["data"]] == [
        "qwen3",
        "tuned",
        "pieces",
    ]
    assert "qwen3 for None" in message(client.post("/tokenize", json={}))


def test_a_body_is_held_to_its_own_models_limits(catalog):
    client = serve(catalog)
    for size in (2000, 100_000):
        statuses = [
            client.post(
                "/tokenize", json={"content": "a" * size, "model": name}
            ).status_code
            for name in MODELS
        ]
        assert statuses == [413, 418]


def test_replicas_are_counted_for_the_models_that_a_key_may_use(catalog):
    client = serve(catalog, "ann's", api_keys=KEYS)
    assert client.get("/replicas").json() == {"pieces": 6, "qwen3": 5}
    assert client.get("/replicas", headers={"x-api-key": "bob's"}).json() == {}
    assert client.get("/replicas", headers={"x-api-key": ""}).status_code == 401


def test_a_key_learns_nothing_of_models_that_it_may_not_use(catalog):
    client = serve(catalog, "bob's", api_keys=KEYS)
    assert "qwen3 for tuned" in message(client.post("/v1/messages", json=BODY))
    assert client.get("/health").json()["models"] == {"tuned": "ready"}
    assert client.get("/health", headers={"x-api-key": ""}).json() == {
        "status": "ok",
        "models": {},
    }
    for route in ("/v1/models", "/v1/models/tuned"):
        assert "qwen3" not in client.get(route).text
    assert (
        client.get("/props").json()["config_error"]
        == "the newest settings were refused"
    )
    for ask in (
        lambda name: client.get(f"/v1/models/{name}"),
        lambda name: client.get(f"/props?model={name}"),
        lambda name: client.post("/v1/messages", json=BODY | {"model": name}),
    ):
        forbidden, absent = ask("qwen3"), ask("qwen4")
        assert (forbidden.status_code, forbidden.text) == (
            404,
            absent.text.replace("qwen4", "qwen3"),
        )


@pytest.mark.parametrize(("shares", "caches"), [(False, 6), (True, 3)])
def test_each_key_and_each_salt_has_a_cache_of_its_own(catalog, shares, caches):
    settings = {"api_keys": KEYS, "api_key_sha256": key_digest("single")}
    asked = set()
    for key in ("ann's", "single") * 2:
        client = serve(catalog, key, share_prefix_cache=shares, **settings)
        for salt in (None, "ann", "bob"):
            body = BODY | {"cache_salt": salt}
            asked.add(message(client.post("/v1/messages", json=body)))
    assert len(asked) == caches


def test_removing_the_last_key_does_not_open_the_server(catalog):
    client = serve(catalog, "ann's", api_keys=KEYS)
    assert client.get("/v1/models").status_code == 200
    serve(catalog, api_keys={})
    assert client.get("/v1/models").status_code == 401


def test_a_keys_cap_counts_only_its_requests_in_flight(catalog):
    client = serve(
        catalog,
        "ann's",
        api_keys=KEYS | {"ann": KEYS["ann"] | {"max_ongoing_requests": 1}},
    )
    assert [
        client.post(route, content="{").status_code
        for route in ("/tokenize", "/absent") * 2
    ] == [400, 404] * 2
    RequestContext(catalog, catalog.find_account("ann's")).enter()
    refused = client.get("/props")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert (
        client.get("/props", headers={"x-api-key": "bob's"}).status_code
        == client.get("/health").status_code
        == 200
    )


def test_a_key_that_floods_the_gateway_leaves_the_others_room(catalog):
    serve(catalog, api_keys=KEYS)
    catalog.capacity = lambda: 1000

    def admitted(key):
        for count in range(1000):
            try:
                RequestContext(catalog, catalog.find_account(key)).enter()
            except UnavailableError:
                return count
        return 1000

    assert [admitted("ann's"), admitted("bob's")] == [950, 48]


def test_a_keys_slow_calls_to_the_resolver_hold_up_no_other_key(catalog, monkeypatch):
    serve(catalog, api_keys=KEYS)
    asked = []

    async def never_answer(_, method, caller):
        asked.append(caller)
        await asyncio.Event().wait()

    async def flood():
        service = catalog.services["qwen3"]
        async with asyncio.TaskGroup() as group:
            calls = [
                group.create_task(service.ask_for(catalog.find_account(key), "", key))
                for key in ["ann's"] * 100 + ["bob's"]
            ]
            await asyncio.sleep(0)
            for call in calls:
                call.cancel()

    monkeypatch.setattr(ResolverOnly, "ask_resolver", never_answer)
    asyncio.run(flood())
    assert asked == ["ann's"] * 8 + ["bob's"]


def test_models_that_are_stuck_leave_the_others_room_at_the_gateway(catalog):
    serve(catalog, capacity=100)

    async def admitted(name):
        for count in range(100):
            try:
                await RequestContext(catalog).choose(name)
            except UnavailableError:
                return count
        return 100

    assert [asyncio.run(admitted(name)) for name in ("qwen3", "tuned", "pieces")] == [
        75,
        0,
        25,
    ]


def test_a_key_leaves_the_others_room_at_a_model_too(catalog):
    serve(catalog, capacity=400, api_keys=KEYS)

    async def admitted(key):
        for count in range(400):
            try:
                await RequestContext(catalog, catalog.find_account(key)).choose("tuned")
            except UnavailableError:
                return count
        return 400

    assert [asyncio.run(admitted(key)) for key in ("ann's", "bob's")] == [285, 15]


def deployment(status, *replicas, min_replicas=0):
    config = {"autoscaling_config": {"min_replicas": min_replicas}}
    config["max_ongoing_requests"] = 256
    return {
        "status": status,
        "replicas": [
            {"state": state, "replica_id": state, "actor_name": f"actor {state}"}
            for state in replicas
        ],
        "deployment_config": config,
    }


@pytest.mark.parametrize(
    ("model", "resolver", "state"),
    [
        (deployment("HEALTHY"), deployment("HEALTHY"), "scaled to zero"),
        (deployment("HEALTHY"), deployment("UPSCALING", "STARTING"), "scaled to zero"),
        (deployment("HEALTHY", "RUNNING"), deployment("HEALTHY"), "ready"),
        (deployment("HEALTHY", "RUNNING"), deployment("DEPLOY_FAILED"), "failing"),
        (deployment("DEPLOY_FAILED"), deployment("HEALTHY", "RUNNING"), "failing"),
    ],
)
def test_a_models_state(model, resolver, state):
    assert (
        model_status({"deployments": {"model": model, "resolver": resolver}}).state
        == state
    )


def test_a_replica_that_drains_is_scraped_and_one_that_loads_is_not():
    model = deployment("UPDATING", "STARTING", "RUNNING", "STOPPING")
    status = model_status({"deployments": {"model": model, "resolver": model}})
    assert [each.id for each in status.started_replicas] == ["RUNNING", "STOPPING"]


def test_a_scrape_is_not_refused_as_overload(catalog):
    client = serve(catalog, "own", api_keys=KEYS, api_key_sha256=key_digest("own"))
    catalog.requests = catalog.capacity()
    assert client.get("/v1/models").status_code == 429
    assert client.get("/metrics").status_code == 200


def test_large_bodies_at_a_stuck_resolver_hold_up_no_other_model(catalog, monkeypatch):
    ask = ResolverOnly.ask_resolver

    async def stuck_for_qwen3(self, *arguments):
        if self._name == "qwen3":
            await asyncio.Event().wait()
        return await ask(self, *arguments)

    async def statuses():
        catalog.serve_several(GatewayConfig(models={"qwen3": {}, "pieces": {}}))
        transport = httpx.ASGITransport(create_app(catalog))
        async with httpx.AsyncClient(transport=transport) as client:

            def tokenize(model):
                body = {"model": model, "content": "a" * 2**18}
                return asyncio.create_task(client.post("http://a/tokenize", json=body))

            stuck = [tokenize("qwen3") for _ in range(16)]
            done, _ = await asyncio.wait(
                [*stuck, tokenize("pieces")],
                timeout=10,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for request in stuck:
                request.cancel()
            return [request.result().status_code for request in done]

    monkeypatch.setattr(ResolverOnly, "ask_resolver", stuck_for_qwen3)
    assert asyncio.run(statuses()) == [418]


def test_a_burst_of_large_bodies_is_not_all_parsed_at_once(catalog, monkeypatch):
    changes = []

    def count(step, change):
        original = getattr(bodies, step)

        def counted(*arguments):
            changes.append(change)
            return original(*arguments)

        monkeypatch.setattr(bodies, step, counted)

    async def burst():
        transport = httpx.ASGITransport(serve(catalog).app)
        body = {"model": "qwen3", "tokens": [], "foreign": [300] * 50_000}
        async with httpx.AsyncClient(transport=transport) as client:
            posts = [client.post("http://a/detokenize", json=body) for _ in range(16)]
            return await asyncio.gather(*posts)

    count("_parse", 1)
    count("_validate", -1)
    assert {reply.status_code for reply in asyncio.run(burst())} == {200}
    assert max(accumulate(changes)) <= 2
