"""Models whose own files say how to read a reply, beside transformers' reading."""

from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from drystream.resolver import report
from harness.tiny_models import family_models
from tests.unit.conftest import resolver_for
from tests.unit.families.test_calls import tools, xml
from tests.unit.gateway.output.test_channels import say

THOUGHT = {"thinking": {"open": "<think>", "close": "</think>"}}
ANSWER = {"content": {"close": "<|im_end|>"}}
FROM_JSON = {"type": "function", "function": "{content}"}
NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}


def calls(**field):
    return {"tool_calls": {"repeats": True, "content": "json"} | field}


@pytest.fixture
def described(tmp_path, monkeypatch):
    def build(fields):
        description = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
        release = replace(family_models.MODELS["mimo"], response_template=description)
        monkeypatch.setitem(family_models.MODELS, "other", release)
        model = family_models.build("other", tmp_path)
        model.resolver = resolver_for(model.folder)
        return model

    return build


@pytest.mark.full  # it imports transformers' parser
@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            THOUGHT | calls(open="<do>", close="</do>", transform=FROM_JSON) | ANSWER,
            '<think>a</think>So.<do>{"name": "find", "arguments": {"limit": 1}}</do>',
        ),
        (
            {"reasoning_content": {"open_pattern": r"\[hm\]\s*", "close": "[/hm]"}}
            | calls(
                open_pattern=r"<go to=(?P<name>\w+)>", close="</go>", transform=NAMED
            )
            | ANSWER,
            '[hm] a[/hm]So.<go to=find>{"limit": 1}</go>',
        ),
        (
            family_models.MODELS["described"].response_template["fields"],
            '<muse>a</muse>So.<act><use tool="find">'
            '<give key="query">b</give></use></act>',
        ),
        (
            THOUGHT
            | calls(open_pattern=r"<fn=(?P<name>\w+)>", close="</fn>", transform=NAMED)
            | ANSWER,
            '<think>a</think>So.<fn=find>{"limit": 1}</fn>',
        ),
        (
            THOUGHT
            | calls(
                open_pattern=r"<go (?P<n>\w+) (?P<name>\w+)>",
                close="</go>",
                transform=NAMED,
            )
            | ANSWER,
            '<think>a</think>So.<go a1 find>{"limit": 1}</go>',
        ),
    ],
    ids=["objects", "a name and JSON", "tags", "a name in the marker", "an ID"],
)
def test_a_reply_is_read_as_transformers_reads_it(described, fields, text):
    model = described(fields)
    theirs = AutoTokenizer.from_pretrained(model.folder).parse_response(text, prefix="")
    functions = [each["function"] for each in theirs["tool_calls"]]
    assert say(model, [text], **tools()) == {
        "reasoning": theirs.get("thinking") or theirs["reasoning_content"],
        "content": theirs["content"],
        "tool_calls": [[each["name"], each["arguments"]] for each in functions],
        "finish_reason": "tool_calls",
    }


@pytest.mark.parametrize(
    ("fields", "line"),
    [
        (THOUGHT | ANSWER, "mimo, because the chat template has"),
        (calls(open_pattern=r"\w+"), r"as \w matches too many texts"),
        (calls(open="<do>", content="kv-lines"), "kv-lines is in a syntax"),
        (calls(open_pattern=r"<do.*?>"), "as . matches too many texts"),
        ([], "does not have the form"),
    ],
)
def test_one_that_adds_nothing_or_cannot_be_used_leaves_the_family(
    described, fields, line
):
    found = dict(report.summary(described(fields).resolver))["family"]
    assert found.startswith("mimo")
    assert line in found


def test_one_with_only_a_thought_keeps_the_familys_calls(described):
    model = described({"thinking": {"open": "<hm>", "close": "</hm>"}})
    reply = say(model, ["<hm>a</hm>", xml("")], **tools())
    assert (reply["reasoning"], reply["tool_calls"]) == ("a", [["find", {}]])


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (" to=user<say>So.</say>", "So."),
        ('<do>{"name": "find"}</do> to=user<say>So.</say>', "So."),
        ("So, with no marker.", "So, with no marker."),
        ('<do>{"name": "find" 1}</do>', '{"name": "find" 1}'),
    ],
)
def test_only_a_header_is_dropped_beside_an_answer_with_markers(
    described, text, content
):
    answer = {"content": {"open": "<say>", "close": "</say>"}}
    model = described(THOUGHT | calls(open="<do>", close="</do>") | answer)
    assert say(model, ["<think>a</think>", text], **tools())["content"] == content


def test_think_tags_that_are_no_tokens_split_a_reply_with_no_family_of_calls(tmp_path):
    template = "{{ messages[-1].content }}<|im_start|>assistant\n<think>"
    model = family_models.build("nemotron-nano-v2", tmp_path, template)
    model.resolver = resolver_for(model.folder)
    reply = say(model, ["Hm.\n</th", "ink>\n\nSo."])
    assert (reply["reasoning"], reply["content"]) == ("Hm.", "So.")
    assert model.resolver.facts.markers.family.name == "think"
