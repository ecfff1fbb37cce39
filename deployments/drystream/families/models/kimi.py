"""Kimi. K2 names a call's tool in its ID, and K3 makes all tags of three tokens."""

from dataclasses import replace

from drystream.families.common.forms.json_calls import NamedJson
from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, ThoughtMarkers

_SEPARATOR = "<|tool_call_argument_begin|>"

K2 = MarkedFamily(
    name="kimi",
    release="K2",
    template_signs=("<|tool_calls_section_begin|>", _SEPARATOR),
    markers={
        Role.CALLS_OPEN: "<|tool_calls_section_begin|>",
        Role.CALL_OPEN: "<|tool_call_begin|>",
        Role.CALL_CLOSE: "<|tool_call_end|>",
        Role.CALLS_CLOSE: "<|tool_calls_section_end|>",
    },
    thoughts=THINK_TAGS,
    punctuation=(_SEPARATOR,),
    may_lack=(THINK_TAGS.open, THINK_TAGS.close),
    vllm_tool_parsers=("kimi_k2",),
    vllm_reasoning_parsers=("kimi_k2",),
    forms=(
        NamedJson(
            "functions.{name}:{index}" + _SEPARATOR + "{arguments}",
            _SEPARATOR,
            other_layouts=("{name}" + _SEPARATOR + "{arguments}",),
        ),
    ),
)

_HEAD = 'tool="{name}" index="{index}"<|sep|>'
_VALUE = "<|sep|>{value}<|close|>argument<|sep|>"
_TAGGED = Tagged(
    _HEAD + "{arguments}",
    '<|open|>argument key="{key}" type="{type}"' + _VALUE,
    other_arguments=('<|open|>argument key="{key}"' + _VALUE,),
    types=("string", "number", "boolean", "null", "array", "object"),
)
K3 = MarkedFamily(
    name="kimi",
    release="K3",
    template_signs=("<|open|>", "<|close|>", "<|sep|>"),
    architectures=(
        "KimiK3ForConditionalGeneration",
        "KimiK31ForConditionalGeneration",
        "kimi_k3",
    ),
    template_file="kimi-k3.jinja",
    markers={
        Role.ANSWER_OPEN: "<|open|>response<|sep|>",
        Role.ANSWER_CLOSE: "<|close|>response<|sep|>",
        Role.CALLS_OPEN: "<|open|>tools<|sep|>",
        Role.CALL_OPEN: "<|open|>call ",
        Role.CALL_CLOSE: "<|close|>call<|sep|>",
        Role.CALLS_CLOSE: "<|close|>tools<|sep|>",
        Role.REPLY_CLOSE: "<|close|>message<|sep|>",
    },
    thoughts=ThoughtMarkers(
        "<|open|>think<|sep|>", "<|close|>think<|sep|>", thinks_first=False
    ),
    punctuation=("<|open|>", "<|close|>", "<|sep|>"),
    markers_open_turns=True,
    vllm_tool_parsers=("kimi_k3",),
    vllm_reasoning_parsers=("kimi_k3",),
    forms=(
        _TAGGED,
        replace(_TAGGED, layout='tool="{name}"<|sep|>{arguments}'),
        NamedJson(
            _HEAD + '<|open|>json type="object"<|sep|>{arguments}<|close|>json<|sep|>'
        ),
    ),
)
