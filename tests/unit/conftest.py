from functools import cache

import pytest

from drystream.config import Config
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.http.validation import validate_body
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from harness.inputs.chats import user
from harness.tiny_models import family_models, models

QUICK_RELEASES = ("gemma4", "qwen3", "qwen3.5")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Each tiny model, with our own template and a resolver for it."""
    built = {}
    for build in (models.gemma4, models.qwen3, models.pieces):
        model = built[build.__name__] = build(tmp_path_factory.mktemp(build.__name__))
        model.resolver = resolver_for(model.folder)
    return built


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Gives the tiny model of a release in `family_models`, with a resolver for it."""

    @cache
    def build(name):
        model = family_models.build(name, tmp_path_factory.mktemp(name))
        model.resolver = resolver_for(model.folder)
        return model

    return build


def resolver_for(folder, **settings):
    config = Config(model=str(folder), **settings)
    return Resolver(ModelFacts(config), config)


def read_request(schema, fields):
    """These fields, with a short prompt in the form that the route takes."""
    prompts = {"prompt": "a", "messages": [user("Hello")], "input": "Hello"}
    own = {key: value for key, value in prompts.items() if key in schema.model_fields}
    return validate_body(own | fields, schema)


def chat_job(model, **fields):
    """The job that the model's resolver makes of a chat request."""
    request = read_request(ChatRequest, fields).to_request()
    return model.resolver.prepare(request).jobs[0]


# These write their calls as another release does.
_ALIKE = ("gemma4-e2b", "qwen3.8", "own-kimi-k2", "own-deepseek-v4", "deepseek-v3.2")
RELEASES_BY_FORM = [name for name in family_models.MODELS if name not in _ALIKE]


def on_releases(names):
    """For slow tests. The quick run takes only the releases that its servers have."""
    cases = [
        pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK_RELEASES))
        for name in names
    ]
    return pytest.mark.parametrize("name", cases)
