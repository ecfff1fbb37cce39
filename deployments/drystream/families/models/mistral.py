"""Mistral: `[TOOL_CALLS]NAME[ARGS]{...}` for each call, or one JSON list of them all.

NVIDIA's Nemotron Nano 2 writes such a list too.
"""

from dataclasses import replace

from drystream.families.common.forms.json_calls import JsonObjects, NamedJson
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, ThoughtMarkers

_NAMED = NamedJson(
    "{name}[ARGS]{arguments}",
    "[ARGS]",
    other_layouts=("{name}[CALL_ID]{id}[ARGS]{arguments}",),  # in Small 3.2
)
_LISTED = JsonObjects('{"name": "{name}", "arguments": {arguments}}', is_listed=True)
_WITH_ID = '{"name": "{name}", "arguments": {arguments}, "id": "{id}"}'

MISTRAL = MarkedFamily(
    name="mistral",
    template_signs=("[TOOL_CALLS]", "[ARGS]"),
    markers={Role.CALL_OPEN: "[TOOL_CALLS]"},
    thoughts=ThoughtMarkers("[THINK]", "[/THINK]", thinks_first=False),
    punctuation=("[ARGS]", "[CALL_ID]"),
    may_lack=("[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"),
    forms=(_NAMED, replace(_LISTED, is_listed=False)),
    vllm_tool_parsers=("mistral",),
    vllm_reasoning_parsers=("mistral",),
)
MISTRAL_LIST = replace(
    MISTRAL,
    release="list of calls",
    template_signs=("[TOOL_CALLS]",),
    forms=(replace(_LISTED, other_layouts=(_WITH_ID,)), _NAMED),
)
NEMOTRON = MarkedFamily(
    name="nemotron",
    template_signs=("<TOOLCALL>", "</TOOLCALL>", "<AVAILABLE_TOOLS>"),
    markers={Role.CALL_OPEN: "<TOOLCALL>", Role.CALL_CLOSE: "</TOOLCALL>"},
    thoughts=THINK_TAGS,
    may_lack=(THINK_TAGS.open, THINK_TAGS.close),
    forms=(_LISTED,),
)
