"""Serving the playground's files, and what `/breakers` says."""

import re
from pathlib import Path
from unittest.mock import Mock

import pytest
from starlette.testclient import TestClient

from drystream.config import LiveConfig
from drystream.config.keys import key_digest
from drystream.core.messages import ModelCard
from drystream.gateway.http.api import create_app
from drystream.gateway.models.catalog import Catalog
from drystream.gateway.playground import page
from drystream.resolver.settings.breaker_matches import (
    MOST_SEQUENCES,
    MOST_TOKENS,
    match_breakers,
)

FILES = sorted(Path(page.__file__).with_name("static").iterdir())


@pytest.fixture(scope="module")
def app():
    return create_app(
        Catalog(
            connect=Mock(), metrics=Mock(), ledger=Mock(), key_from_environment=None
        )
    )


def client_of(app, prefix="", **settings):
    app.state.catalog.serve_one(
        LiveConfig(api_key_sha256=key_digest("key"), **settings),
        "tiny",
        ModelCard(8, 8),
    )
    return TestClient(app, root_path=prefix)


@pytest.mark.parametrize("prefix", ["", "/llm"])
def test_each_file_is_served_without_the_key(app, prefix):
    client = client_of(app, prefix)
    for file in FILES:
        route = "/" if file.name == "index.html" else f"/playground/{file.name}"
        response = client.get(prefix + route)
        assert response.content == file.read_bytes()
        assert response.headers["x-content-type-options"] == "nosniff"
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; ")
        assert not re.search(r"unsafe|\*|http", policy)


@pytest.mark.parametrize(
    "request_line",
    [
        "POST /",
        "POST /breakers",
        "POST /playground/main.js",
        "GET /playground/",
        "GET /playground/absent.js",
        "GET /playground/..%2Fpage.py",
        "GET /props/playground/main.js",
    ],
)
def test_nothing_else_is(app, request_line):
    assert client_of(app).request(*request_line.split()).status_code == 401


def test_the_setting_is_live(app):
    assert client_of(app).get("/").status_code == 200
    client = client_of(app, playground=False)
    assert (
        client.get("/").status_code
        == client.get("/playground/main.js").status_code
        == 401
    )
    assert client.get("/", headers={"x-api-key": "key"}).status_code == 404


def test_a_bare_prefix_leads_to_the_page(app):
    response = client_of(app, "/models/llm").get("/models/llm")
    assert (response.status_code, response.url.path) == (200, "/models/llm/")


def test_a_breakers_matches_are_counted_and_only_the_first_are_listed(tiny):
    model = tiny["qwen3"]
    pieces = model.resolver.facts.vocabulary.pieces
    token, letter, phrase = match_breakers(model.resolver, [198, "e", "e z", "e"])

    assert (token["breaker"], token["tokens"], token["sequences"]) == (
        198,
        [{"id": 198, "piece": "\n"}],
        [],
    )
    containing = [index for index, piece in enumerate(pieces) if b"e" in piece]
    assert letter["token_count"] == len(containing)
    assert [each["id"] for each in letter["tokens"]] == containing[:MOST_TOKENS]
    assert phrase["sequence_count"] > len(phrase["sequences"]) == MOST_SEQUENCES
    assert all(
        "".join(each["piece"] for each in sequence).endswith("e z")
        for sequence in phrase["sequences"]
    )


def test_no_list_means_the_servers_breakers_and_an_empty_one_means_none(tiny):
    resolver = tiny["qwen3"].resolver
    assert [
        match["breaker"] for match in match_breakers(resolver, None)
    ] == resolver.breakers
    assert match_breakers(resolver, []) == []
