import random
from itertools import groupby

import pytest

from drystream import Text
from drystream.core.messages import Chunk, PositionLogprobs
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from drystream.gateway.output.channels import Arguments
from drystream.gateway.output.pipeline import Delta, Output
from harness.clients import replies
from harness.data import cases
from harness.tiny_models.models import GEMMA_MARKERS, QWEN_MARKERS, WEATHER
from tests.unit.gateway.output.test_stops import batches

Q = '<|"|>'
TYPED = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer"},
        "hot": {"type": "boolean"},
        "tags": {"type": "array"},
        "limit": {"anyOf": [{"$ref": "#/$defs/amount"}, {"type": "null"}]},
    },
    "$defs": {"amount": {"type": "number"}},
}
TOOLS = {
    "tools": [
        {"type": "function", "function": {"name": "weather", "parameters": TYPED}}
    ]
}


def reader(model, schema=ChatRequest, **body):
    """A function from chunks to the whole reply.

    Its `output` is what read the last one.
    """
    rules = model.resolver.prepare(
        schema.model_validate({"messages": replies.HELLO} | body).to_request()
    ).rules
    token_bytes = TokenBytes(model.resolver.facts.token_table())

    def read(chunks):
        output, whole = Output(0, rules, token_bytes, 1), Delta(0, [], [])
        read.output = output
        for chunk in chunks:
            whole.extend(output.feed(chunk))
            if whole.finish:
                break
        return whole

    return read


def say(model, pieces, schema=ChatRequest, **body):
    tokens = [*model.tokens(pieces), model.end_token][: body.get("max_tokens")]
    reply = reader(model, schema, **body)(
        Chunk([token], last=i == len(tokens)) for i, token in enumerate(tokens, 1)
    )
    calls = [[call.name, call.arguments] for call in reply.calls]
    return {
        "content": reply.text,
        "reasoning": reply.reasoning,
        "tool_calls": calls,
        "finish_reason": reply.finish.reason,
    }


@pytest.mark.parametrize("case", cases("streams"), ids=lambda case: case["name"])
def test_recorded_case_on_our_own_templates(tiny, case):
    is_chat = case["route"] != "/v1/completions"
    reply = say(
        tiny[case["model"]],
        case["say"],
        ChatRequest if is_chat else CompletionRequest,
        **replies.case_request(case),
    )
    reply["content"] = reply["content"].strip() if is_chat else reply["content"]
    assert {key: reply[key] for key in case["expect"]} == case["expect"]


FRAGMENTS = {
    "gemma4": [
        *GEMMA_MARKERS,
        "thought\n",
        "thought",
        "call:weather{city:",
        f"{Q}}}<tool_call|>",
        f"<|tool_call>call:weather{{city:{Q}",
    ],
    "qwen3": [
        *QWEN_MARKERS,
        '{"name": "weather", "arguments": {"city": "',
        '"}}',
        '<tool_call>{"name": "weather"}',
    ],
    "pieces": [
        *QWEN_MARKERS,
        "<tool_call><function=weather>",
        "<parameter=city>",
        "</parameter>",
        "</function></tool_call>",
    ],
}


@pytest.mark.parametrize("name", FRAGMENTS)
@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("tools", [[], [WEATHER]], ids=["no tools", "tools"])
def test_no_marker_leaks_and_batching_changes_nothing(tiny, name, thinking, tools):
    model, rng = tiny[name], random.Random(name)
    read = reader(
        model,
        tools=tools,
        stop=["END"],
        chat_template_kwargs={"enable_thinking": thinking},
    )
    words = [
        model.tokens([piece])
        for piece in [
            *FRAGMENTS[name],
            " one",
            "\n",
            " ",
            "E",
            "ND",
            {"bytes": "f09f"},
            {"bytes": "a680"},
        ]
    ]

    def outline(reply):
        runs = [list(run) for _, run in groupby(reply.events, type)]
        return reply.finish, [
            [piece.call.arguments for piece in run]
            if isinstance(run[0], Arguments)
            else (type(run[0]), "".join(e.text for e in run))
            for run in runs
        ]

    calls = 0
    for _ in range(1500):
        tokens = [
            token for word in rng.choices(words, k=rng.randint(1, 12)) for token in word
        ]
        whole = read([Chunk(tokens, last=True)])
        assert outline(read(batches(rng, tokens))) == outline(whole)
        before_a_named_marker = whole.text.partition("<think>")[0]
        assert not whole.text.lstrip().startswith("<think>")
        assert not any(
            marker in before_a_named_marker + whole.reasoning
            for marker in GEMMA_MARKERS + QWEN_MARKERS
        )
        assert not any(
            marker in whole.text for marker in GEMMA_MARKERS + QWEN_MARKERS[2:]
        )
        assert "END" not in "".join(
            e.text if isinstance(e, Text) else "|" * isinstance(e, Arguments)
            for e in whole.events
        )
        calls += len(whole.calls)
    assert bool(calls) == bool(tools)


@pytest.mark.parametrize(
    ("pieces", "content", "reasoning"),
    [
        (["<|channel>", "thought", "<channel|>", "Done."], "Done.", ""),
        (
            ["<|channel>", "thought", "ful", "<channel|>", "Done."],
            "Done.",
            "thoughtful",
        ),
        (["<|channel>", "th"], "", "th"),
        (
            [
                "<|channel>",
                "thought\n \n",
                "a",
                " \n",
                "b \n",
                "<channel|>",
                "\n ",
                " Done. ",
            ],
            "Done. ",
            "a \nb",
        ),
        (
            ["<|channel>", "thought\na ", "<|channel>", "thought\nb", "<channel|>"],
            "",
            "a b",
        ),
        (["One", "<|channel>", "thought\na", "<channel|>", " two"], "One two", "a"),
        (["<|channel>", "a", {"bytes": "f09f"}, "<channel|>", "b"], "b", "a\ufffd"),
        (["<|channel>", "a", {"bytes": "f09f"}], "", "a\ufffd"),
        (["<", "|channel", ">", "typed"], "<|channel>typed", ""),
        (["a", "<|think|>", "b"], "ab", ""),
    ],
)
def test_edges_of_a_thought(tiny, pieces, content, reasoning):
    reply = say(tiny["gemma4"], pieces)
    assert (reply["content"], reply["reasoning"]) == (content, reasoning)


def xml(**parameters):
    body = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n"
        for key, value in parameters.items()
    )
    return f"<tool_call>\n<function=weather>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        (
            "gemma4",
            (
                "<|tool_call>call:weather"
                f'{{a b:{{c:[1,-2.5,true,null,{Q}x:{{"\\\n{Q}]}}, {Q}d{Q}:{Q}{Q}}}'
                "<tool_call|>"
            ),
            {"a b": {"c": [1, -2.5, True, None, 'x:{"\\\n']}, "d": ""},
        ),
        (
            "gemma4",
            f"<|tool_call>call:weather{{a:{Q}<tool_call|><|turn>{Q}}}<tool_call|>",
            {"a": "<tool_call|><|turn>"},
        ),
        ("gemma4", "<|channel>thought\nplan<|tool_call>call:weather{}<tool_call|>", {}),
        ("gemma4", "<|tool_call>call:weather{<channel|>}<tool_call|>", {}),
        (
            "qwen3",
            (
                "<tool_call>"
                '{"name": "weather", "arguments": {"a": "\\"</tool_call>"}}'
                "</tool_call>\n"
            ),
            {"a": '"</tool_call>'},
        ),
        (
            "qwen3",
            (
                "<tool_call>"
                '{"arguments": "{\\"days\\": 2}", "name": "weather"}'
                "</tool_call>"
            ),
            {"days": 2},
        ),
        ("pieces", xml(days="soon", hot="null"), {"days": "soon", "hot": None}),
        (
            "pieces",
            xml(city="007", days="2", hot="True"),
            {"city": "007", "days": 2, "hot": True},
        ),
        (
            "pieces",
            xml(city="12", tags='["a"]', limit="None"),
            {"city": "12", "tags": ["a"], "limit": None},
        ),
        (
            "pieces",
            xml(city=" two\n<think></tool_call>\n", limit="2"),
            {"city": " two\n<think></tool_call>\n", "limit": 2},
        ),
    ],
)
def test_arguments_are_typed_and_keep_their_markers(tiny, name, text, arguments):
    reply = say(tiny[name], [text], **TOOLS)
    assert (reply["tool_calls"], reply["content"]) == ([["weather", arguments]], "")


@pytest.mark.parametrize(
    ("name", "text", "content"),
    [
        (
            "gemma4",
            f"<|tool_call>call:weather{{city {Q}Oslo{Q}}}<tool_call|>",
            'call:weather{city "Oslo"}',
        ),
        (
            "gemma4",
            "<|tool_call>call:weather{days:1e999}<tool_call|>",
            "call:weather{days:1e999}",
        ),
        ("gemma4", "<|tool_call>call:weather{days:1", "call:weather{days:1"),
        ("gemma4", "<|tool_call>one<|tool_call>two", "onetwo"),
        (
            "qwen3",
            '<tool_call>{"name": "weather", "arguments": []}</tool_call>',
            '{"name": "weather", "arguments": []}',
        ),
        (
            "qwen3",
            '<tool_call>{"name": "weather", "days": 2}</tool_call>',
            '{"name": "weather", "days": 2}',
        ),
        (
            "pieces",
            "<tool_call><function=weather>soon</function></tool_call>",
            "<function=weather>soon</function>",
        ),
    ],
)
def test_a_malformed_call_is_text(tiny, name, text, content):
    assert say(tiny[name], [text], **TOOLS) == {
        "content": content,
        "reasoning": "",
        "tool_calls": [],
        "finish_reason": "stop",
    }


@pytest.mark.parametrize(
    ("after", "content"), [(["\n"], "One"), (["\n", "two"], "One\ntwo")]
)
def test_whitespace_after_a_call_is_answer_only_if_text_follows(tiny, after, content):
    assert say(tiny["pieces"], ["One", xml(), *after], **TOOLS)["content"] == content


def test_what_was_held_for_a_stop_is_released_when_a_split_reply_ends(tiny):
    assert say(tiny["qwen3"], ["The EN"], stop=["END"])["content"] == "The EN"


def test_a_sentencepiece_answer_loses_only_its_first_space(tiny):
    assert (
        say(tiny["pieces"], [" Hello", " world"], reasoning_format="none")["content"]
        == "Hello world"
    )


def test_an_unsplit_reply_prints_markers_but_no_other_special_token(tiny):
    reply = say(
        tiny["gemma4"], ["<|channel>", "a", "<|turn>", "b"], reasoning_format="none"
    )
    assert reply["content"] == "<|channel>ab"


def test_logprobs_cover_exactly_the_answer_that_is_sent(tiny):
    model = tiny["gemma4"]
    tokens = model.tokens(
        ["<|channel>", "thought\nplan", "<channel|>", "a", " something", " else"]
    )
    chunks = (Chunk([token], logprobs=[PositionLogprobs(-1)]) for token in tokens)
    reply = reader(model, stop=["thing el"])(chunks)
    assert [logprob.text for logprob in reply.logprobs] == ["a", " some"]


def test_without_parallel_calls_the_reply_ends_at_the_first(tiny):
    assert (
        len(
            say(tiny["pieces"], [xml(), xml()], **TOOLS, parallel_tool_calls=False)[
                "tool_calls"
            ]
        )
        == 1
    )


def test_a_marker_in_constrained_json_does_not_divert_the_rest(tiny):
    reply = say(
        tiny["qwen3"],
        ['{"a": "', "<think>", "<tool_call>", 'b"}'],
        response_format={"type": "json_object"},
    )
    assert reply["content"] == '{"a": "<think>b"}'


def test_a_typed_open_marker_does_not_start_a_thought(tiny):
    for role in ("user", "assistant"):
        reply = say(
            tiny["qwen3"],
            ["Done."],
            messages=[{"role": role, "content": "<think>"}, *replies.HELLO],
        )
        assert reply["content"] == "Done."
