"""Which models see, and what their templates make of a chat's images."""

import json
import shutil

import pytest

from drystream.core.messages import Chat, Image, Request
from drystream.errors import RequestError
from drystream.resolver import report
from harness.data import SHARED, lacking
from harness.inputs.chats import assistant, call, result, user
from harness.tiny_models import family_models, vision
from harness.tiny_models.models import edit
from tests.unit.conftest import resolver_for

ONLY_PARTS = (
    "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
    "{% if part.type == 'image' %}<|image_pad|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return vision.seeing(tmp_path_factory.mktemp("seeing")).folder


def image(resolver, name):
    placeholder = resolver.vision().placeholder
    return Image(name, "messages", placeholder, tokens=placeholder * 3)


def with_encoder(name, token, folder):
    """A release's own template, on a model whose files say that it can see."""
    if not (SHARED / "templates").exists():
        lacking("needs the publishers' templates")
    model = family_models.build(name, folder)
    model.tokenizer.add_special_tokens([token])
    model.tokenizer.save(str(folder / "tokenizer.json"))
    edit(folder / "config.json", lambda old: old | {"vision_config": {"depth": 1}})
    (folder / "processor_config.json").write_text("{}")
    return resolver_for(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"images": False},
        {"engine_args": {"language_model_only": True}},
        {"engine_args": {"limit_mm_per_prompt": {"image": 0}}},
    ],
)
def test_images_can_be_turned_off(seeing, settings):
    resolver = resolver_for(seeing, **settings)
    assert not report.props(resolver)["modalities"]["vision"]
    assert not resolver.facts.card().vision
    assert report.warnings(resolver) == []


def test_a_vision_model_that_cannot_be_shown_images_says_why(seeing, tmp_path):
    def warning(**settings):
        resolver = resolver_for(folder, **settings)
        assert resolver.vision() is None
        return report.warnings(resolver)[0]

    folder = shutil.copytree(seeing, tmp_path / "copy")
    assert "no special token" in warning(chat_template_text="{{ messages }}")
    (folder / "preprocessor_config.json").unlink()
    assert "preprocessor_config.json" in warning()
    (folder / "params.json").write_text(json.dumps({}))
    assert "config_format" in warning()


@pytest.mark.parametrize(
    ("name", "token"), [("gemma4", "<|image|>"), ("ministral3", "[IMG]")]
)
def test_a_template_shows_the_images_of_the_user_and_of_tools(name, token, tmp_path):
    resolver = with_encoder(name, token, tmp_path)
    mine, returned = image(resolver, "a"), image(resolver, "b")
    messages = [
        user(["Look", mine]),
        assistant("", call("1", "shoot", {})),
        result("1", ["Done", returned]),
    ]
    text = resolver.apply_template(Chat(messages))
    assert text.count(token) == 2
    assert text.index("Done") < text.rindex(token)
    (job,) = resolver.prepare(Request(Chat(messages))).jobs
    assert job.images == [mine, returned]
    assert job.prompt_tokens == len(resolver.tokenize_chat(Chat(messages)))


def test_images_follow_results_that_are_put_in_the_order_of_their_calls(seeing):
    resolver = resolver_for(seeing)
    first, second = image(resolver, "a"), image(resolver, "b")
    calls = assistant("", call("1", "shoot", {}), call("2", "shoot", {}))
    messages = [user("Go"), calls, result("2", [second]), result("1", [first])]
    (job,) = resolver.prepare(Request(Chat(messages))).jobs
    assert job.images == [first, second]


def test_a_template_that_takes_only_parts_gets_plain_text_as_one(seeing):
    resolver = resolver_for(seeing, chat_template_text=ONLY_PARTS)
    messages = [user([image(resolver, "a"), "Look"]), assistant("Yes")]
    text = resolver.apply_template(Chat(messages))
    assert text == "user:<|image_pad|>Lookassistant:Yes"


def test_a_template_that_drops_an_image_is_not_served_in_silence(seeing):
    forgetful = ONLY_PARTS.replace("in messages", "in messages[-1:]")
    resolver = resolver_for(seeing, chat_template_text=forgetful)
    messages = [user([image(resolver, "a")]), assistant("Yes"), user("And?")]
    with pytest.raises(RequestError, match="shows 0 of the 1 images"):
        resolver.prepare(Request(Chat(messages)))


def test_a_chat_is_routed_by_its_first_image_and_not_by_later_turns(seeing):
    resolver = resolver_for(seeing)

    def keys(name, *later):
        chat = Chat([user([image(resolver, name), "Look"]), *later])
        return resolver.prepare(Request(chat)).jobs[0].prefix_keys

    assert keys("a") == keys("a", assistant("Yes"), user([image(resolver, "b")]))
    assert keys("a") != keys("b")
