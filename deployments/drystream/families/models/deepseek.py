"""DeepSeek: think tags, and a block of calls.

Up to V3.1 a call is a name and JSON. Later ones are in DSML, an XML whose tags each
hold one token of that name.
"""

from dataclasses import replace

from drystream.families.common.forms.json_calls import NamedJson
from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS

_SEPARATOR = "<｜tool▁sep｜>"
_PLAIN = NamedJson("{name}<｜tool▁sep｜>{arguments}", _SEPARATOR)
_FENCED = NamedJson("function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```")

V3_1 = MarkedFamily(
    name="deepseek",
    release="V3.1",
    template_signs=("<｜tool▁calls▁begin｜>", _SEPARATOR),
    markers={
        Role.CALLS_OPEN: "<｜tool▁calls▁begin｜>",
        Role.CALL_OPEN: "<｜tool▁call▁begin｜>",
        Role.CALL_CLOSE: "<｜tool▁call▁end｜>",
        Role.CALLS_CLOSE: "<｜tool▁calls▁end｜>",
    },
    thoughts=THINK_TAGS,
    punctuation=(_SEPARATOR,),
    forms=(_PLAIN, _FENCED),
    handover="<｜tool▁outputs▁begin｜>",
    vllm_tool_parsers=("deepseek_v3", "deepseek_v31"),
)
V3 = replace(
    V3_1,
    release="V3 and R1",
    template_signs=(*V3_1.template_signs, "```json"),
    forms=(_FENCED, _PLAIN),
)

_DSML = "｜DSML｜"
_BLOCK_TAGS = ("tool_calls", "function_calls", "calls", "toolcalls", "tool")
# Each release drifts into the tags of the others, and may lose a tag's bracket.
_DRIFTED_TAGS = {
    f"{bracket}{_DSML}{space}{tag}": role
    for tag, role in [
        ("invoke ", Role.CALL_OPEN),
        ("invoke>", Role.CALL_CLOSE),
        *[(f"{block}>", Role.CALLS_OPEN) for block in _BLOCK_TAGS],
    ]
    for bracket in ("<", "</", "")
    for space in ("", " ")
}


def _argument(space: str, attribute: str = ' string="{type}"') -> str:
    tag = f"{_DSML}{space}parameter"
    return f'<{tag} name="{{key}}"{attribute}>{{value}}</{tag}>\n'


def _dsml(release: str, block: str, names: tuple[str, ...]) -> MarkedFamily:
    space = " " * block.startswith(" ")
    # For no arguments, the template writes a blank line.
    layout = 'name="{name}">\n{arguments}\n'
    tagged = Tagged(
        layout,
        _argument(space),
        other_arguments=(_argument(" "), _argument("", attribute="")),
        types=("true", "false"),
    )
    return MarkedFamily(
        name="deepseek",
        release=release,
        template_signs=(_DSML, f"{space}invoke", f"{space}parameter", f"{block}>"),
        architectures=names,
        template_file="deepseek-v3.2.jinja"
        if release == "V3.2"
        else "deepseek-v4.jinja",
        markers={
            Role.CALLS_OPEN: f"<{_DSML}{block}>",
            Role.CALL_OPEN: f"<{_DSML}{space}invoke ",
            Role.CALL_CLOSE: f"</{_DSML}{space}invoke>",
            Role.CALLS_CLOSE: f"</{_DSML}{block}>",
        },
        other_spellings=_DRIFTED_TAGS,
        thoughts=THINK_TAGS,
        punctuation=(_DSML,),
        forms=(tagged, NamedJson(layout)),
        newlines_before_calls=2,
        vllm_tool_parsers=("deepseek_v32", "deepseek_v4", "deepseek_v41"),
        vllm_reasoning_parsers=("deepseek_v4", "deepseek_v41"),
    )


V3_2 = _dsml("V3.2", "function_calls", ("DeepseekV32ForCausalLM", "deepseek_v32"))
V4 = _dsml("V4", "tool_calls", ("DeepseekV4ForCausalLM", "deepseek_v4"))
V4_1 = _dsml("V4.1", " calls", ("DeepseekV41ForCausalLM", "deepseek_v41"))
