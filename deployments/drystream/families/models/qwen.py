"""Qwen's two ways of writing a call, and the models that follow the second."""

from dataclasses import replace

from drystream.families.common.forms.json_calls import JsonObjects
from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import SAMPLE_VALUE, THINK_TAGS, ThoughtMarkers

_JSON = JsonObjects('\n{"name": "{name}", "arguments": {arguments}}\n')
_FOREIGN_JSON = replace(_JSON, repair="it was written as JSON")
_FUNCTION = "\n<function={name}>\n{arguments}</function>\n"
_ON_OWN_LINES = Tagged(_FUNCTION, "<parameter={key}>\n{value}\n</parameter>\n")
_INLINE = Tagged(_FUNCTION, "<parameter={key}>{value}</parameter>\n")

QWEN3 = MarkedFamily(
    name="qwen3",
    template_signs=("<tool_call>",),
    markers={
        Role.CALL_OPEN: "<tool_call>",
        Role.CALL_CLOSE: "</tool_call>",
        Role.RESULT_OPEN: "<tool_response>",
        Role.RESULT_CLOSE: "</tool_response>",
    },
    thoughts=THINK_TAGS,
    forms=(_JSON,),
    vllm_tool_parsers=("hermes", "qwen3_json"),
    vllm_reasoning_parsers=("qwen3",),
)
QWEN3_5 = replace(
    QWEN3,
    name="qwen3.5",
    template_signs=("<tool_call>", "<function="),
    forms=(_ON_OWN_LINES, _FOREIGN_JSON),
    vllm_tool_parsers=("qwen3_coder", "qwen3_xml", "step3p5", "step5"),
    vllm_reasoning_parsers=("qwen3", "nemotron_v3"),
)
QWEN4 = replace(
    QWEN3_5,
    name="qwen4",
    architectures=("Qwen4MoeForConditionalGeneration",),
    # It may quote a call in ordinary tokens, and its own parser leaves that as text.
    repairs_lost_opener=False,
    vllm_tool_parsers=("qwen4",),
    vllm_reasoning_parsers=("qwen4",),
)
MIMO = replace(
    QWEN3_5,
    name="mimo",
    template_signs=(*QWEN3_5.template_signs, f"{SAMPLE_VALUE}</parameter>"),
    forms=(_INLINE, _FOREIGN_JSON),
    vllm_tool_parsers=("mimo", "qwen3_xml"),
    vllm_reasoning_parsers=("mimo",),
)
SEED_OSS = MarkedFamily(
    name="seed-oss",
    template_signs=("<seed:tool_call>",),
    markers={Role.CALL_OPEN: "<seed:tool_call>", Role.CALL_CLOSE: "</seed:tool_call>"},
    thoughts=ThoughtMarkers("<seed:think>", "</seed:think>"),
    # These surround its notes on how much of its budget is left.
    punctuation=("<seed:cot_budget_reflect>", "</seed:cot_budget_reflect>"),
    forms=(_INLINE, _FOREIGN_JSON),
    newlines_before_calls=1,
    vllm_tool_parsers=("seed_oss",),
    vllm_reasoning_parsers=("seed_oss",),
)
