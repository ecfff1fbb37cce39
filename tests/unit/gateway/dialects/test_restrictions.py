"""`banned_strings` and `reasoning_budget`, as clients and operators give them."""

import json

import pytest

from drystream import ConfigError, RequestError
from drystream.config import LiveConfig, load_config
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from drystream.resolver import report
from drystream.resolver.resolver import Resolver
from harness.tiny_models.models import SMOL, SMOL_COMMIT
from tests.unit.config.test_config import from_file
from tests.unit.conftest import read_request, resolver_for


@pytest.fixture
def prepare(tiny):
    def run(fields, schema=ChatRequest, facts=tiny["qwen3"].resolver.facts, **defaults):
        body = read_request(schema, fields)
        prepared = Resolver(facts, LiveConfig(**defaults)).prepare(body.to_request())
        return prepared, [warning.text for warning in body.warnings(prepared.inert)]

    return run


@pytest.mark.parametrize(
    ("fields", "phrases"),
    [
        ({}, []),
        ({"bad_words": []}, []),
        ({"banned_strings": ["Default", "DEFAULT"]}, []),
        ({"banned_strings": []}, []),
        ({"banned_strings": ""}, []),
        ({"banned_strings": "[]"}, []),
        (
            {"banned_strings": ["B, c", " a", "b, C", "", None, "[x"]},
            [b" a", b"[x", b"b, c"],
        ),
        ({"banned_strings": ' ["a\\n",\r\n "B"]\n'}, [b"a\n", b"b"]),
        ({"banned_strings": '"a", "b",'}, [b"a", b"b"]),
        ({"banned_strings": "one, two"}, [b"one, two"]),
        ({"banned_strings": ["a"], "bad_words": ["b"]}, [b"a", b"b"]),
    ],
)
def test_a_requests_phrases_add_to_the_servers(prepare, fields, phrases):
    prepared, warnings = prepare(fields, banned_strings=["Default"])
    assert (prepared.rules.banned_phrases, warnings) == (
        sorted([b"default", *phrases]),
        [],
    )


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({}, 9),
        ({"reasoning_budget": -1}, -1),
        ({"reasoning_budget": "20"}, 20),
        ({"reasoning_budget_tokens": 20.0}, 20),
        ({"thinking_budget_tokens": 2**40}, 2**31 - 1),
        ({"reasoning_budget": -1, "thinking_token_budget": 5}, 5),
        (
            {
                "reasoning_budget": 7,
                "thinking_token_budget": -1,
                "thinking": {"budget_tokens": 8},
            },
            7,
        ),
    ],
)
def test_the_budget_in_a_request(prepare, fields, budget):
    prepared, warnings = prepare(fields, reasoning_budget=9)
    (enforced,) = prepared.thought_budgets
    assert (
        enforced.tokens if enforced else -1,
        prepared.settings["reasoning_budget"],
        warnings,
    ) == (
        budget,
        budget,
        [],
    )


def test_a_budget_that_cannot_be_enforced_says_so(prepare):
    without_markers = resolver_for(SMOL, revision=SMOL_COMMIT, reasoning_budget=5)
    assert "no markers for a thought" in report.warnings(without_markers)[0]
    for fields, options, reason in (
        ({}, {"facts": without_markers.facts}, "no markers"),
        (
            {"grammar": 'root ::= "<think>" [a-z]* "</think>"'},
            {},
            "spells out the thought",
        ),
        (
            {"json_schema": {"type": "string"}},
            {"schema": CompletionRequest},
            "from the first token",
        ),
    ):
        prepared, (warning,) = prepare(fields | {"thinking_token_budget": 3}, **options)
        assert prepared.thought_budgets == [None]
        assert warning.startswith("thinking_token_budget: it had no effect")
        assert reason in warning


def test_limits_take_shared_lists_and_name_themselves(prepare):
    shared = [f"a phrase that people ban, number {index}" for index in range(5000)]
    assert (
        len(prepare({"banned_strings": json.dumps(shared)})[0].rules.banned_phrases)
        == 5000
    )
    for phrases, limit in (
        (shared * 3, "max_banned_strings"),
        (["é" * 513], "max_banned_string_bytes"),
        (["a" * 999] * 2000, "max_banned_total_bytes"),
    ):
        with pytest.raises(RequestError, match=rf"^banned_strings: .*\({limit}\)"):
            prepare({"banned_strings": phrases})
        with pytest.raises(ConfigError, match=limit):
            prepare({}, banned_strings=phrases)


def test_a_file_a_variable_and_flags_give_the_same_phrases(tmp_path):
    expected = ["well, well", " ça"]
    assert (
        from_file(
            tmp_path, '\ufeffbanned_strings:\r\n- well, well\r\n- " ça"\r\n'
        ).banned_strings
        == expected
    )
    assert (
        load_config(
            {}, {"DRYSTREAM_BANNED_STRINGS": json.dumps(expected)}, None
        ).banned_strings
        == expected
    )
    for flags in (
        expected,
        ["\ufeff" + json.dumps(expected, indent=1)],
        ['["well, well"]', " ça"],
    ):
        assert (
            load_config({"banned_strings": flags}, {}, None).banned_strings == expected
        )
    assert (
        from_file(
            tmp_path, "banned-string: a", flags={"banned_strings": ["[]"]}
        ).banned_strings
        == []
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("banned_strings: [a, no]", "not false; put it in quotes"),
        ("banned_strings:\n- Note: this", "put it in quotes"),
        ("banned_strings: |\n  a\n  b\n", "has several lines"),
        ("reasoning_budget: -2", "not -2"),
    ],
)
def test_an_ambiguous_setting_is_refused(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        from_file(tmp_path, content)
