"""MiniMax: a block of `<invoke>` elements. M3 puts a token in front of every tag."""

from drystream.families.common.forms.elements import Elements
from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, ThoughtMarkers

_NAMESPACE = "]<]minimax[>["

M2 = MarkedFamily(
    name="minimax",
    release="M2",
    template_signs=("<minimax:tool_call>", "<invoke name="),
    markers={
        Role.CALLS_OPEN: "<minimax:tool_call>",
        Role.CALL_OPEN: "<invoke ",
        Role.CALL_CLOSE: "</invoke>",
        Role.CALLS_CLOSE: "</minimax:tool_call>",
    },
    thoughts=THINK_TAGS,
    forms=(
        Tagged(
            'name="{name}">\n{arguments}',
            '<parameter name="{key}">{value}</parameter>\n',
            other_arguments=("<parameter name={key}>{value}</parameter>",),
        ),
    ),
    newlines_before_calls=1,
    vllm_tool_parsers=("minimax_m2",),
    vllm_reasoning_parsers=("minimax_m2", "minimax_m2_append_think"),
)
M3 = MarkedFamily(
    name="minimax",
    release="M3",
    template_signs=(_NAMESPACE, "<invoke name=", "<tool_call>"),
    markers={
        Role.CALLS_OPEN: f"{_NAMESPACE}<tool_call>",
        Role.CALL_OPEN: f"{_NAMESPACE}<invoke ",
        Role.CALL_CLOSE: f"{_NAMESPACE}</invoke>",
        Role.CALLS_CLOSE: f"{_NAMESPACE}</tool_call>",
    },
    thoughts=ThoughtMarkers("<mm:think>", "</mm:think>"),
    punctuation=(_NAMESPACE,),
    vllm_tool_parsers=("minimax_m3",),
    vllm_reasoning_parsers=("minimax_m3",),
    forms=(Elements('name="{name}">\n{arguments}', _NAMESPACE),),
)
