"""GLM 4.5 and later, and Hunyuan 3 and 4: a call's keys and values both have tags."""

import re
from collections.abc import Collection

from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, ThoughtMarkers
from drystream.families.models.qwen import QWEN3

_ARGUMENT = "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n"
_ARGUMENT_TAGS = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
_SUFFIXED = re.compile(r"<tool_calls(:[^\s>]++)>")

GLM = MarkedFamily(
    name="glm",
    template_signs=("<tool_call>", "<arg_key>"),
    markers=QWEN3.markers,
    thoughts=THINK_TAGS,
    punctuation=_ARGUMENT_TAGS,
    forms=(Tagged("{name}\n{arguments}", _ARGUMENT),),
    handover="<|observation|>",
    begins_with_newline=True,
    vllm_tool_parsers=("glm45", "glm47", "ling3", "poolside_v1"),
    vllm_reasoning_parsers=("glm45", "glm47", "ling3", "poolside_v1"),
)


def hunyuan(added_tokens: Collection[str]) -> MarkedFamily:
    """A checkpoint has its own suffix in its tags, as in `<think:opensource>`."""
    found = _SUFFIXED.search(" ".join(added_tokens))
    suffix = found[1] if found else ""

    def own(tags: str) -> str:
        return tags.replace(">", f"{suffix}>")

    # Hunyuan 3 has a token after the name.
    separators = tuple({own("<tool_sep>")}.intersection(added_tokens))
    layouts = tuple(f"{{name}}{each}\n{{arguments}}" for each in separators)
    form = Tagged("{name}\n{arguments}", own(_ARGUMENT), other_layouts=layouts)
    return MarkedFamily(
        name="hunyuan",
        template_signs=(own("<tool_calls>"), own("<tool_call>"), own("<arg_key>")),
        markers={
            Role.CALLS_OPEN: own("<tool_calls>"),
            Role.CALLS_CLOSE: own("</tool_calls>"),
            **{role: own(marker) for role, marker in QWEN3.markers.items()},
        },
        thoughts=ThoughtMarkers(own("<think>"), own("</think>")),
        punctuation=(*separators, *map(own, _ARGUMENT_TAGS)),
        may_lack=(own("<tool_response>"), own("</tool_response>")),
        forms=(form,),
        vllm_tool_parsers=("hy_v3", "hy_v4"),
        vllm_reasoning_parsers=("hy_v3", "hy_v4"),
    )
