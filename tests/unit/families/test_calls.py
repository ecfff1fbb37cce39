"""Calls as models really write them.

Some are repaired, some stay text, and some are only drafts.
"""

import pytest

from drystream.core.messages import Chunk, PositionLogprobs
from drystream.families.common.calls import reading
from harness.clients import replies
from harness.data import cases
from harness.inputs.random_calls import TOOLS, write
from tests.unit.gateway.output.test_channels import Q, reader, say

FIND = {
    "type": "object",
    "properties": {
        "query": {"type": "string"},
        "note": {"type": "string"},
        "limit": {"type": "integer"},
        "tags": {"type": "array"},
        "opts": {"type": "object"},
    },
}
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
ON = {"chat_template_kwargs": {"enable_thinking": True}}

SAID = [case for case in cases("more_families") if "say" in case]


def tools(schema=FIND):
    return {
        "tools": [
            {
                "type": "function",
                "function": {"name": "find", "description": "", "parameters": schema},
            }
        ]
    }


def gemma(body):
    return f"<|tool_call>call:find{body}<tool_call|>"


def hermes(arguments):
    return f'<tool_call>\n{{"name": "find", "arguments": {arguments}}}\n</tool_call>'


def xml(body):
    return f"<tool_call>\n<function=find>\n{body}</function>\n</tool_call>"


def parameter(key, value):
    return f"<parameter={key}>\n{value}\n</parameter>\n"


def harmony(header, body):
    return f"{header}<|message|>{body}<|call|>"


def dsml(body):
    return f'<｜DSML｜invoke name="find">\n{body}\n</｜DSML｜invoke>'


def kimi(body):
    return (
        f"<|tool_calls_section_begin|><|tool_call_begin|>{body}"
        "<|tool_call_end|><|tool_calls_section_end|>"
    )


def invoke(body, name="find"):
    return f'<invoke name="{name}">\n{body}</invoke>'


def minimax(text):
    return f"</think><minimax:tool_call>\n{text}\n</minimax:tool_call>"


def elements(body):
    text = f'<tool_call><invoke name="find">{body}</invoke></tool_call>'
    return text.replace("<", "]<]minimax[>[<")


def kimi3(body):
    return (
        '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="find" index="1"'
        f"<|sep|>{body}<|close|>call<|sep|><|close|>tools<|sep|>"
    )


@pytest.mark.parametrize(
    "case", cases("calls") + cases("families") + SAID, ids=lambda case: case["name"]
)
def test_recorded_case(release, tiny, case):
    on_sentencepiece = [tiny["pieces"]] * (case["model"] == "qwen3.5")
    for model in (release(case["model"]), *on_sentencepiece):
        reply = say(model, case["say"], **replies.case_request(case))
        assert reply | {"content": reply["content"].strip()} == case["expect"]


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("gemma4", gemma("{query:ferry times}"), {"query": "ferry times"}),
        ("gemma4", gemma('(query="a", limit=2)'), {"query": "a", "limit": 2}),
        ("gemma4", gemma("{opts:{a:True,b:None},}"), {"opts": {"a": True, "b": None}}),
        ("gemma4", gemma(f"{{tags:[{Q}a{Q},b{Q}]}}"), {"tags": ["a", "b"]}),
        ("gemma4", gemma(f"{{limit:{Q}{Q}}}"), {}),
        ("gemma4", "call:find{limit:1}<tool_call|>", {"limit": 1}),
        ("gemma4", "<|tool_call>call:find{limit:1}<|tool_response>", {"limit": 1}),
        (
            "qwen3",
            hermes("{'query': 'it\\'s \"so\"', 'opts': {'on': True}}"),
            {"query": 'it\'s "so"', "opts": {"on": True}},
        ),
        ("qwen3", hermes("{“query”: “a”}"), {"query": "a"}),
        ("qwen3", hermes('{query: "a"}'), {"query": "a"}),
        ("qwen3", hermes(r'{"query": "\d+\.py"}'), {"query": r"\d+\.py"}),
        ("qwen3", hermes('{"query": "ferry}'), {"query": "ferry"}),
        ("qwen3", hermes('{"query": "a"'), {"query": "a"}),
        ("qwen3", hermes('{"query": "a"}}'), {"query": "a"}),
        ("qwen3", hermes('{"limit": ""}'), {}),
        (
            "qwen3",
            '{"name": "find", "arguments": {"limit": 1}}\n</tool_call>',
            {"limit": 1},
        ),
        (
            "qwen3",
            (
                "<tool_call>```json\n"
                '{"name": "find", "args": {"limit": 1}}\n'
                "```</tool_call>"
            ),
            {"limit": 1},
        ),
        ("qwen3.5", hermes('{"limit": 1}'), {"limit": 1}),
        (
            "qwen3.5",
            xml(parameter("limit", 1)).replace("</function>\n", ""),
            {"limit": 1},
        ),
        (
            "qwen3.5",
            xml(parameter("limit", 1)).removesuffix("</tool_call>"),
            {"limit": 1},
        ),
        ("gemma4", gemma(f"{{tags:[{Q}a{Q},{Q}b{Q}}}"), {"tags": ["a", "b"]}),
        ("qwen3", hermes("null"), {}),
        ("qwen3", hermes('{"query": "def f():"'), {"query": "def f():"}),
        (
            "qwen3.5",
            xml("<parameter=query>a<parameter=limit>2</parameter>\n"),
            {"query": "a", "limit": 2},
        ),
        ("qwen3.5", xml("<parameter=query>\na\n</query>\n"), {"query": "a"}),
        (
            "llama3.1",
            '{"name": "find", "parameters": {"limit": "3", "query": "3"}};',
            {"limit": 3, "query": "3"},
        ),
        (
            "deepseek-v4",
            dsml('<｜DSML｜parameter name="query" string="true">a</parameter>'),
            {"query": "a"},
        ),
        (
            "gpt-oss",
            harmony("<|channel|>commentary to=functions.find", "{'limit': 1"),
            {"limit": 1},
        ),
        ("llama3.1", '{"name": "find", "arguments": {"limit": 1}}', {"limit": 1}),
        ("ministral3", '[TOOL_CALLS]find{"limit": 1}', {"limit": 1}),
        ("ministral3", 'find[ARGS]{"limit": 1}', {"limit": 1}),
        (
            "mistral-nemo",
            '[TOOL_CALLS][{"name": "find", "arguments": {"limit": 1}}',
            {"limit": 1},
        ),
        (
            "glm4.6",
            "<tool_call>find\n<arg_key>query</arg_key>\n<arg_value>a\n</tool_call>",
            {"query": "a"},
        ),
        (
            "glm4.7",
            "find<arg_key>limit</arg_key><arg_value>1</arg_value></tool_call>",
            {"limit": 1},
        ),
        (
            "deepseek-v4",
            dsml('<｜DSML｜parameter name="query" string="true">a'),
            {"query": "a"},
        ),
        (
            "deepseek-v3.1",
            '<｜tool▁call▁begin｜>find<｜tool▁sep｜>{"limit": 1}<｜tool▁calls▁end｜>',
            {"limit": 1},
        ),
        ("kimi-k2-thinking", kimi("functions.find:0{'limit': 1}"), {"limit": 1}),
        (
            "kimi-k3",
            kimi3('<|open|>argument key="query" type="string"<|sep|>a'),
            {"query": "a"},
        ),
        ("minimax-m2", minimax(invoke('<parameter name="query">a\n')), {"query": "a"}),
        (
            "minimax-m2",
            f"</think>{invoke('')}\n</minimax:tool_call>",
            {},
        ),
        ("minimax-m3", elements("<query>a"), {"query": "a"}),
        (
            "hunyuan4",
            "<tool_call:tiny>find<arg_key:tiny>limit</arg_key:tiny><arg_value:tiny>1"
            "</tool_call:tiny>",
            {"limit": 1},
        ),
        (
            "seed-oss",
            "<function=find>\n<parameter=tags>['a', True]</parameter>\n</function>\n"
            "</seed:tool_call>",
            {"tags": ["a", True]},
        ),
        (
            "nemotron-nano-v2",
            '</think><TOOLCALL>[{"name": "find", "arguments": {"limit": 1}}]',
            {"limit": 1},
        ),
    ],
)
def test_a_call_with_one_reading_is_repaired(release, name, text, arguments):
    model = release(name)
    reply, output = read_whole(model, text)
    assert ([call.arguments for call in reply.calls], reply.text.strip()) == (
        [arguments],
        "",
    )
    assert output.calls[0].repairs


def read_whole(model, text, **body):
    read = reader(model, **tools() | OFF | body)
    return read(
        [Chunk([*model.tokens([text]), model.end_token], last=True)]
    ), read.output


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "gpt-oss",
            harmony(" to=functions.find<|channel|>commentary json", '{"limit": 1}'),
        ),
        (
            "gpt-oss",
            harmony("<|channel|>analysis to=functions.find code", '{"limit": 1}'),
        ),
        (
            "gpt-oss",
            harmony(
                "<|channel|>commentary to=functions.find<|channel|>commentary",
                '{"limit": 1}',
            ),
        ),
        (
            "llama3.1",
            (
                "<|python_tag|>"
                '{"type": "function", "name": "find", "parameters": {"limit": 1}}'
                "<|eom_id|>"
            ),
        ),
        (
            "gpt-oss",
            harmony(
                "<|channel|>commentary to=assistant"
                "<|channel|>commentary to=functions.find",
                '{"limit": 1}',
            ),
        ),
        ("llama3.1", '<function=find>{"limit": 1}</function>'),
        ("mistral-small3.2", '[TOOL_CALLS]find[CALL_ID]a1b2c3d4e[ARGS]{"limit": 1}'),
        ("deepseek-v4", dsml('<｜DSML｜parameter name="limit">1</｜DSML｜parameter>')),
        ("deepseek-v4", dsml('{"limit": 1}')),
        ("kimi-k2-thinking", kimi('find:3<|tool_call_argument_begin|>{"limit": 1}')),
        ("kimi-k2-thinking", kimi('find<|tool_call_argument_begin|>{"limit": 1}')),
        (
            "kimi-k3",
            kimi3('<|open|>json type="object"<|sep|>{"limit": 1}<|close|>json<|sep|>'),
        ),
        ("minimax-m2", minimax(invoke("<parameter name=limit>1</parameter>"))),
        (
            "kimi-k3",
            kimi3(
                '<|open|>argument key="limit"<|sep|>1<|close|>argument<|sep|>'
            ).replace(' index="1"', ""),
        ),
        (
            "deepseek-v4",
            '<｜DSML｜ calls>\n<｜DSML｜ invoke name="find">\n'
            '<｜DSML｜ parameter name="limit" string="false">1</｜DSML｜ parameter>\n'
            "</｜DSML｜ invoke>\n</｜DSML｜ calls>",
        ),
    ],
)
def test_a_familys_other_forms_need_no_repair(release, name, text):
    reply, output = read_whole(release(name), text)
    assert ([call[:] for call in output.calls], reply.text) == (
        [("find", {"limit": 1}, ())],
        "",
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gemma4", gemma(f"{{query:{Q}ferry,limit:3}}")),
        ("gemma4", gemma("{opts:{a:1,limit:2}")),
        ("gemma4", gemma(f"{{tags:[{Q}a,1]}}")),
        ("gemma4", gemma(f"{{query: see {gemma('{}')} ok{Q}}}")),
        ("gemma4", "Write call:find{limit:1} or\ncall:find{limit:2}"),
        ("qwen3", hermes(r'{"query": "C:\new\dir"}')),
        ("qwen3", hermes('{"limit": 1, "limit": 2}')),
        ("qwen3", hermes(r'{"query": "\ud801"}')),
        (
            "qwen3",
            (
                "<tool_call>"
                '{"name": "find", "arguments": {}, "parameters": {"limit": 1}}'
                "</tool_call>"
            ),
        ),
        ("qwen3", 'Like this:\n{"name": "find", "arguments": {}}'),
        ("qwen3.5", xml(parameter("tags", '["a", "b'))),
        (
            "qwen3.5",
            xml(parameter("query", "a") + "parameter=note>\nb\n</parameter>\n"),
        ),
        ("qwen3.5", "<tool_call>\n<function=find>\n<parameter=query>\nfer"),
        ("gemma4", gemma("{limit:2 exact=true}")),
        ("gemma4", gemma("{limit:.5}")),
        ("gemma4", gemma('{query:a.txt"}')),
        ("qwen3", 'Use <tool_call>{"name": "find"} to call it.'),
        ("qwen3.5", xml(parameter("query", "a") + "</parameter>\n")),
        ("qwen3.5", xml("<parameter=query>\na\n</parameter1>\n")),
        (
            "qwen3.5",
            xml(f"<parameter=query>\nSee </tool_call>\n{xml('')}\nand so on\n"),
        ),
        (
            "glm4.7",
            "<tool_call>find<arg_key>query</arg_key><arg_value>a</arg_key></tool_call>",
        ),
        ("llama3.1", '{"name": "find", "parameters": {}} is how I would call it.'),
        ("llama3.1", 'Like this:\n{"name": "find", "parameters": {}}'),
        ("qwen4", xml("").removeprefix("<tool_call>\n")),
        ("minimax-m2", f"</think>Write\n{invoke('')}"),
        ("minimax-m2", minimax(invoke('<parameter name="querya>b</parameter>'))),
        ("minimax-m3", elements("<opts><a>1</b></opts>")),
        ("mimo", xml("<parameter=query>a</parameterparameter=note>b</parameter>")),
        ("mimo", xml('<parameter=tags["a>b"]</parameter>')),
        (
            "deepseek-v3.1",
            (
                'find<｜tool▁sep｜>{"query": 3<｜tool▁call▁end｜><｜tool▁calls▁end｜>'
                '"}<｜tool▁call▁end｜>'
            ),
        ),
    ],
)
def test_a_call_with_two_readings_or_none_stays_text(release, name, text):
    reply, _ = read_whole(release(name), text)
    assert (reply.calls, reply.finish.reason) == ([], "stop")
    assert reply.text


@pytest.mark.parametrize(
    ("name", "good", "broken"),
    [
        ("gemma4", gemma("{limit:1}"), f"<|tool_call>call:find{{query:{Q}fer"),
        ("qwen3", hermes('{"limit": 1}'), hermes('{"query": "a" "note": "b}')),
        (
            "qwen3.5",
            xml(parameter("limit", 1)),
            "<tool_call>\n<function=find>\n<parameter=query>\nfer",
        ),
        (
            "ministral3",
            '[TOOL_CALLS]find[ARGS]{"limit": 1}',
            '[TOOL_CALLS]find[ARGS]{"query": "a{',
        ),
    ],
)
def test_a_broken_call_leaves_both_neighbours_alone(release, name, good, broken):
    reply, _ = read_whole(release(name), good + broken + good)
    assert [call.arguments for call in reply.calls] == [{"limit": 1}] * 2
    assert "query" in reply.text


@pytest.mark.parametrize(
    "value",
    [
        f"Write\n{xml(parameter('note', 'x'))}\nto search.",
        f"Close with </tool_call>\n{xml(parameter('note', 'x'))}\nand go on.",
        "Open with <parameter=note> and go on.",
        "<parameter=other>",
        "a\n</parameter>\nb",
        "It ends with </parameter>",
    ],
)
def test_tags_quoted_in_a_value_are_data(release, value):
    reply, _ = read_whole(release("qwen3.5"), xml(parameter("query", value)))
    assert [call.arguments for call in reply.calls] == [{"query": value}]


@pytest.mark.parametrize(
    ("name", "text", "calls", "content"),
    [
        ("ministral3", "[TOOL_CALLS]find[ARGS]{}\n\nI've asked.", [{}], "I've asked."),
        (
            "qwen3.5",
            "Let me look. " + xml("").removeprefix("<tool_call>\n"),
            [{}],
            "Let me look.",
        ),
        (
            "qwen3.5",
            xml(parameter("limit", 1) + "</function>\n<function=find>\n"),
            [{"limit": 1}, {}],
            "",
        ),
        ("gemma4", gemma("{opts:{a=b:1}}"), [{"opts": {"a=b": 1}}], ""),
        (
            "mistral-nemo",
            '[TOOL_CALLS][{"name" 3}, {"name": "find", "arguments": {}}]',
            [{}],
            '{"name" 3},',
        ),
    ],
)
def test_calls_beside_other_text(release, name, text, calls, content):
    reply, _ = read_whole(release(name), text)
    assert ([call.arguments for call in reply.calls], reply.text.strip()) == (
        calls,
        content,
    )


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (
            {
                "properties": {
                    "v": {"allOf": [{"type": ["string", "number"]}, {"type": "string"}]}
                }
            },
            "3.10",
            "3.10",
        ),
        (
            {
                "allOf": [{"anyOf": [{"$ref": "#/$defs/a~1b"}]}],
                "$defs": {"a/b": {"properties": {"v": {"enum": ["1"]}}}},
            },
            "1",
            "1",
        ),
        (
            {
                "$ref": "#/$defs/a",
                "$defs": {
                    "a": {"$ref": "#/$defs/b"},
                    "b": {"properties": {"v": {"type": "string"}}},
                },
            },
            "true",
            "true",
        ),
        (
            {
                "properties": {
                    "v": {"anyOf": [{"$ref": "#/properties/v"}, {"type": "string"}]}
                }
            },
            "7",
            "7",
        ),
        ({"additionalProperties": {"type": "string"}}, "7", "7"),
        (
            {"properties": {"v": {"oneOf": [{"type": "integer"}, {"type": "string"}]}}},
            "7",
            7,
        ),
        ({"properties": {"v": {"type": ["string", "null"]}}}, "", ""),
        ({"properties": {"v": {"type": "integer"}}}, "2.0", 2),
    ],
)
def test_a_value_is_typed_by_the_whole_schema(release, schema, text, value):
    reply, _ = read_whole(
        release("qwen3.5"), xml(parameter("v", text)), **tools(schema)
    )
    assert repr(reply.calls[0].arguments) == repr({"v": value})


@pytest.mark.parametrize(
    ("ending", "max_tokens", "is_made"),
    [("", None, True), ("</think>", None, False), (" and more" * 30, 40, False)],
)
def test_a_call_in_a_thought_is_made_only_if_the_turn_ends_in_it(
    release, ending, max_tokens, is_made
):
    text = f"<think>Plan {hermes('{}')} then{ending}"
    reply = say(release("qwen3"), [text], **tools(), max_tokens=max_tokens)
    assert (reply["tool_calls"], reply["content"]) == ([["find", {}]] * is_made, "")
    assert ('"find"' in reply["reasoning"], "then" in reply["reasoning"]) == (
        not is_made,
        True,
    )


@pytest.mark.parametrize(
    ("name", "text", "content", "reasoning"),
    [
        (
            "qwen3",
            "<think>a</think>Use <think> and </think> so.</think>",
            "Use <think> and </think> so.",
            "a",
        ),
        ("gemma4", "Use <|channel>a<channel|> so.", "Use  so.", "a"),
        ("glm4.6", "\n<think>a</think>\nSo.", "So.", "a"),
        ("deepseek-v4", "a</think>1 < 2 </b> <", "1 < 2 </b> <", "a"),
        (
            "gpt-oss",
            (
                "<|channel|>commentary<|message|>Wait.<|end|>"
                "<|start|>assistant<|channel|>final<|message|> So."
            ),
            "Wait. So.",
            "",
        ),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>a<|channel|>final<|message|>So.",
            "So.",
            "a",
        ),
        ("gpt-oss", "<|channel|>final code is done.", "code is done.", ""),
        (
            "gpt-oss",
            (
                "<|channel|>analysis<|message|>Use <|end|>.<|end|>"
                "<|channel|>final<|message|>So."
            ),
            "So.",
            "Use.",
        ),
        ("gpt-oss", "So, with no header.", "So, with no header.", ""),
        ("nemotron-nano-v2", "1 </ 2 </thin.</think>So </", "So </", "1 </ 2 </thin."),
        (
            "kimi-k3",
            "a<|close|>think<|sep|><|open|>response<|sep|>So."
            "<|close|>response<|sep|><|close|>message<|sep|>",
            "So.",
            "a",
        ),
        ("minimax-m3", "a</mm:think>So.", "So.", "a"),
        ("hunyuan4", "a</think:tiny>So.", "So.", "a"),
        ("described", "<muse>a</muse>So.", "So.", "a"),
    ],
)
def test_thought_and_answer(release, name, text, content, reasoning):
    reply = say(release(name), [text], **ON)
    assert (reply["content"], reply["reasoning"]) == (content, reasoning)


@pytest.mark.parametrize(
    ("name", "answer", "body"),
    [
        ("nemotron-nano-v2", 'x = s.split("</think>")[-1]', {}),
        ("nemotron-nano-v2", "Use <TOOLCALL> and </TOOLCALL> so.", {}),
        ("nemotron-nano-v2", "Use <TOOLCALL> and </TOOLCALL> so.", tools()),
        ("nemotron-nano-v2", '{"a": "</think> <TOOLCALL>"}', {"json_schema": {}}),
        ("minimax-m2", 'Use <invoke partner="a"></invoke>.', tools()),
    ],
)
def test_a_marker_in_plain_text_that_does_nothing_is_kept(release, name, answer, body):
    assert say(release(name), ["a</think>", answer], **body)["content"] == answer


@pytest.mark.parametrize("name", ["minimax-m2", "mimo", "seed-oss", "qwen3.5"])
def test_xml_may_have_elements_named_like_an_arguments_tag(release, name):
    model = release(name)
    text = '<all>\n<parameter key="a">1</parameter>\n'
    text += "<parameter>\n2\n</parameter>\n\n</all>"
    tokens = [*write(model, [["save", {"text": text}]]).tokens, model.end_token]
    (call,) = reader(model, tools=TOOLS, **OFF)([Chunk(tokens, last=True)]).calls
    assert call.arguments == {"text": text}


def test_a_header_that_is_cut_off_does_not_show(release):
    model = release("gpt-oss")
    tokens = model.tokens(
        [
            "<|channel|>analysis<|message|>a<|end|>"
            "<|start|>assistant<|channel|>final<|message|>"
        ]
    )
    for length in range(1, len(tokens) + 1):
        assert reader(model)([Chunk(tokens[:length], last=True)]).text == ""


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("qwen3", "<think>No <tool_call>"),
        ("qwen3", '<think>I could send <tool_call>{"name": "find"}'),
        ("qwen3", 'Like this:\n{"name": "find", "arguments": {}}\n'),
        ("qwen3.5", "<think><tool_call><function=find>"),
        ("glm4.6", "<think><tool_call> find"),
        ("gemma4", "<|channel><|tool_call>:"),
    ],
)
def test_text_after_a_mentioned_call_does_not_wait_for_the_end(release, name, mention):
    model = release(name)
    reply = reader(model, **tools(), **ON)(
        [Chunk(model.tokens([mention, " or not?" * 60, " No."]))]
    )
    assert (reply.reasoning + reply.text).endswith("or not? No.")


def test_a_thought_marker_that_continues_an_answer_is_text(release):
    prefill = {
        "messages": [
            *replies.HELLO,
            {"role": "assistant", "content": "It opens with `"},
        ]
    }
    reply = say(
        release("qwen3"),
        ["<think>`."],
        **prefill,
        continue_final_message=True,
        add_generation_prompt=False,
    )
    assert reply["content"] == "<think>`."


def test_text_that_was_held_as_a_call_keeps_its_logprobs(release):
    model = release("llama3.1")
    tokens = [*model.tokens(['{"name": "Ada"}']), model.end_token]
    reply = reader(model, **tools())(
        Chunk([token], logprobs=[PositionLogprobs(-token)]) for token in tokens
    )
    assert [(each.token, each.value) for each in reply.logprobs] == [
        (token, -token) for token in tokens[:-1]
    ]


@pytest.mark.parametrize(
    ("name", "call", "markers"),
    [
        (
            "gemma4",
            gemma(f"{{query:{Q}%s{Q}}}"),
            "}<tool_call|><|tool_call>call:find{<channel|>",
        ),
        ("qwen3", hermes('{"query": "%s"}'), "}}</tool_call><tool_call><think>"),
        (
            "qwen3.5",
            xml(parameter("query", "%s")),
            "</parameter></tool_call><tool_call></think>",
        ),
        (
            "ministral3",
            '[TOOL_CALLS]find[ARGS]{"query": "%s"}',
            "[TOOL_CALLS]find[ARGS]{}",
        ),
        (
            "gpt-oss",
            harmony(" to=functions.find", '{"query": "%s"}'),
            "<|end|><|start|>",
        ),
        (
            "deepseek-v4",
            dsml(
                '<｜DSML｜parameter name="query" string="true">%s</｜DSML｜parameter>'
            ),
            "</｜DSML｜invoke>",
        ),
    ],
)
def test_an_argument_full_of_markers_is_read_a_few_times_at_most(
    release, monkeypatch, name, call, markers
):
    lengths, initialise = [], reading.CallText.__init__

    def counting(self, text, *others):
        lengths.append(len(text))
        initialise(self, text, *others)

    monkeypatch.setattr(reading.CallText, "__init__", counting)
    value = markers * (2**18 // len(markers))
    reply, _ = read_whole(release(name), call % value + call % "next")
    assert [each.arguments["query"] for each in reply.calls][:1] == [value]
    assert sum(lengths) < 8 * len(value)
