"""Which family a model is found to be, why, and what the server says at startup."""

import re
from pathlib import Path

import pytest

from drystream import families
from drystream.errors import RequestError
from drystream.families import registry
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.resolver import report
from harness.clients import replies
from harness.tiny_models import family_models
from harness.tiny_models.models import TEMPLATES, WEATHER
from tests.unit.conftest import resolver_for

EXPECTED = {
    "gemma4": "gemma4",
    "gemma4-e2b": "gemma4",
    "qwen3": "qwen3",
    "qwen3.5": "qwen3.5",
    "gpt-oss": "gpt-oss",
    "own-harmony": "gpt-oss",
    "llama3.1": "llama3",
    "own-llama3": "llama3",
    "ministral3": "mistral",
    "mistral-small3.2": "mistral",
    "own-mistral": "mistral",
    "mistral-nemo": "mistral (list of calls)",
    "glm4.6": "glm",
    "glm4.7": "glm",
    "deepseek-v4": "deepseek (V4)",
    "deepseek-v3.2": "deepseek (V3.2)",
    "deepseek-v3.1": "deepseek (V3.1)",
    "deepseek-r1": "deepseek (V3 and R1)",
    "own-deepseek-v4": "deepseek (V4)",
    "deepseek-v4.1": "deepseek (V4.1)",
    "qwen3.8": "qwen3.5",
    "qwen4": "qwen4",
    "mimo": "mimo",
    "seed-oss": "seed-oss",
    "nemotron-nano-v2": "nemotron",
    "kimi-k2-thinking": "kimi (K2)",
    "own-kimi-k2": "kimi (K2)",
    "kimi-k3": "kimi (K3)",
    "minimax-m2": "minimax (M2)",
    "minimax-m3": "minimax (M3)",
    "hunyuan3": "hunyuan",
    "hunyuan4": "hunyuan",
    "described": "described",
}
FOREIGN_CALLS = (
    "{{ tools | tojson }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function.name }}\n"
    "({{ call.function.arguments | tojson }})</tool_call>"
    "{% endfor %}<|im_end|>{% endfor %}"
)


def family_line(resolver):
    return dict(report.summary(resolver))["family"]


@pytest.mark.parametrize("name", family_models.MODELS)
def test_each_release_is_found_by_its_template(release, name):
    resolver = release(name).resolver
    source = "model" if name == "described" else "chat template"
    assert family_line(resolver).startswith(
        f"{EXPECTED[name]}, because the {source} has "
    )
    assert report.warnings(resolver) == []


def test_think_tokens_alone_are_no_sign_of_any_familys_calls():
    ids = {"<think>": 1, "</think>": 2}
    found = families.find_markers(
        "auto", families.Checkpoint("", ids.get, [*ids], [], None)
    )
    assert (found.family.name, found.can_think, found.missing) == ("think", True, [])


def test_the_setting_overrides_detection_and_a_wrong_one_is_a_warning(tiny):
    folder = tiny["qwen3"].folder
    overridden = resolver_for(
        folder,
        family="qwen3.5",
        chat_template_text=(TEMPLATES / "qwen3.jinja").read_text(),
    )
    assert family_line(overridden) == "qwen3.5, because the setting family says so"
    assert (
        overridden.facts.config.identity != resolver_for(folder).facts.config.identity
    )
    assert (
        "cannot be parsed as those of glm"
        in report.warnings(resolver_for(folder, family="glm"))[-1]
    )


def test_with_no_family_nothing_is_split_and_tools_are_refused(tiny):
    resolver = resolver_for(tiny["qwen3"].folder, family="none")
    assert (
        resolver.prepare(
            ChatRequest(messages=replies.HELLO).to_request()
        ).rules.parser_settings
        is None
    )
    assert "requests with tools get 400" in report.warnings(resolver)[0]
    with pytest.raises(RequestError, match="tool calls"):
        resolver.prepare(
            ChatRequest.model_validate(
                {"messages": replies.HELLO, "tools": [WEATHER]}
            ).to_request()
        )


def test_a_template_with_known_markers_around_foreign_calls_is_a_warning(tiny):
    (warning,) = report.warnings(
        resolver_for(tiny["qwen3"].folder, chat_template_text=FOREIGN_CALLS)
    )
    assert "they will come back as text" in warning


def test_only_the_families_name_a_marker():
    package = Path(families.__file__).parents[1]
    names = {
        name
        for family in registry.families()
        for name in (*family.token_names, family.handover)
        if name
    }
    any_name = re.compile("|".join(map(re.escape, names)))
    others = [
        file
        for file in package.rglob("*.py")
        if "families" not in file.relative_to(package).parts
    ]
    assert [file.name for file in others if any_name.search(file.read_text())] == []
