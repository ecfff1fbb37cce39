"""Makes a family from the `response_template` in a model's tokenizer_config.json.

That is transformers' description of a reply, in regular expressions. A stream has to
know whether a marker has begun, and a grammar has to write one. So each expression is
replaced by the plainest text that it matches.
"""

import re
from collections.abc import Iterator
from typing import Any

from drystream.families.common.forms.form import CallForm, split_at
from drystream.families.common.forms.json_calls import JsonObjects, NamedJson
from drystream.families.common.forms.tagged import Tagged
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Json, Role
from drystream.families.family import Family, ThoughtMarkers

_GROUP = re.compile(r"\(\?P<(\w++)>(?:\\.|\[(?:\\.|[^]])*+]|\([^()]*+\)|[^()])*+\)")
_OPTIONS = re.compile(r"\((?:\?:)?((?:\\.|[^|()])*+)(?:\\.|[^()])*+\)(\??)")
_ATOM = re.compile(r"(\{\w++}|\\.|\[(?:\\.|[^]])*+]|.)([*+?]?)[?+]?", re.DOTALL)
_TAG = r"<[^<>{]++>|\[[^][]++]"
_FIRST_MARKER = re.compile(rf"{_TAG}|<[^<>\s]++ |[^{{]++")
_LAST_MARKER = re.compile(rf"(?:{_TAG}|\S++)\Z")
_PLACEHOLDERS = {name: f"{{{name}}}" for name in ("name", "key", "value")}
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\s": "\n", r"\b": ""}


def family_described_by(description: Json, added_tokens: list[str]) -> Family:
    """Raises ValueError, which says what cannot be followed."""
    try:
        return _family(description, added_tokens)
    except (KeyError, TypeError, AttributeError, IndexError):
        raise ValueError(
            "it does not have the form that transformers gives it"
        ) from None


def has_calls_of(description: Family, family: Family) -> bool:
    """Whether the family knows the tags that begin a described call and its parts."""
    known = "".join(_texts_of(family))
    texts = [text.strip() for text in _texts_of(description)]
    return all(text in known for text in texts if text.startswith(("<", "[")))


def _texts_of(family: Family) -> Iterator[str]:
    yield from family.markers.values()
    for form in family.forms:
        if isinstance(form, Tagged):
            yield form.tags.before_key
        if not isinstance(form, JsonObjects):
            yield form.layout.partition("{name}")[0]


def _family(description: Json, added_tokens: list[str]) -> Family:
    fields = description["fields"]
    markers = {}
    thoughts = None
    if thought := fields.get("reasoning_content") or fields.get("thinking"):
        thoughts = ThoughtMarkers(_edge(thought, "open"), _edge(thought, "close"))
        if not (thoughts.open and thoughts.close):
            raise ValueError("its thought lacks a marker")
    answer = fields.get("content", {})
    if opener := _edge(answer, "open"):
        markers = {Role.ANSWER_OPEN: opener, Role.ANSWER_CLOSE: _edge(answer, "close")}

    forms = []
    if calls := fields.get("tool_calls"):
        opening, closing = _edge(calls, "open"), _edge(calls, "close")
        first = _FIRST_MARKER.match(opening)
        last = _LAST_MARKER.search(closing)
        if not first:
            raise ValueError("its calls do not begin with a marker")
        markers |= {Role.CALL_OPEN: first[0], Role.CALL_CLOSE: last[0] if last else ""}
        tail = closing[: last.start()] if last else ""
        forms.append(_form(calls, opening[first.end() :], tail))

    texts = [*markers.values(), *(thoughts or ())[:2], *[x.layout for x in forms]]
    texts += [form.argument for form in forms if isinstance(form, Tagged)]
    parts = [
        part
        for x in texts
        if x not in added_tokens
        for part in split_at(added_tokens, x)
    ]
    return MarkedFamily(
        name="described",
        template_signs=(),
        markers={role: marker for role, marker in markers.items() if marker},
        thoughts=thoughts,
        punctuation=tuple(dict.fromkeys(x for x in parts if x in added_tokens)),
        markers_open_turns=True,  # nothing says that they do not
        forms=tuple(forms),
        has_headers=Role.ANSWER_OPEN in markers,
    )


def _form(calls: Json, head: str, tail: str) -> CallForm:
    content = calls.get("content", "text")
    options = calls.get("content_args", {})
    layout = head + "{arguments}" + tail
    if content == "xml-inline" and "{name}" in head:
        argument = _plainest(options["tag_pattern"])
        if not re.fullmatch(r"[^{]+\{key}[^{]+\{value}\s*+[^{]+", argument):
            raise ValueError("its tag_pattern is not just a key and a value in tags")
        tail = tail or "\n"
        return Tagged(head + "\n{arguments}" + tail, argument + "\n")
    if content != "json" or options.get("string_delims"):
        raise ValueError(f"its calls' {content} is in a syntax that drystream lacks")
    if "{name}" in head:
        return NamedJson(layout)
    name, arguments = _keys_in(calls.get("transform"))
    call = f'{{"{name}": "{{name}}", "{arguments}": {{arguments}}}}'
    is_listed = bool(calls.get("transform_each"))
    return JsonObjects(call if is_listed else f"\n{call}\n", arguments, is_listed, name)


def _keys_in(transform: Any) -> tuple[str, str]:
    """Those under which the model writes a call's name and its arguments."""
    function = (transform or {}).get("function")
    if not isinstance(function, dict):
        return "name", "arguments"
    name, arguments = (function[key].strip("{}") for key in ("name", "arguments"))
    return name.removeprefix("content."), arguments.removeprefix("content.")


def _edge(field: Json, side: str) -> str:
    """What opens or closes a field. Of several texts, it is the first."""
    if pattern := field.get(f"{side}_pattern"):
        return _plainest(pattern).strip()
    texts = field.get(side, "")
    return str(texts[0] if isinstance(texts, list) else texts).strip()


def _plainest(pattern: str) -> str:
    """It has a placeholder for each named group, and a newline for any whitespace."""
    pattern = _GROUP.sub(lambda group: _PLACEHOLDERS.get(group[1], "{id}"), pattern)
    pattern = _OPTIONS.sub(lambda group: "" if group[2] else group[1], pattern)
    result = ""
    for atom, repetition in _ATOM.findall(pattern):
        is_class = len(atom) > 2 and atom.startswith("[")
        if atom in _ESCAPES:
            result += _ESCAPES[atom]
        elif atom != "." and (repetition in ("*", "?") or atom in "^$"):
            # Other attributes may stand here, so a space does.
            result += " " * (is_class and result[-1:].isalnum())
        elif is_class or atom in ".()|" or re.fullmatch(r"\\\w", atom):
            raise ValueError(f"{atom} matches too many texts, in {pattern!r}")
        else:
            result += atom.removeprefix("\\") or atom
    return result
