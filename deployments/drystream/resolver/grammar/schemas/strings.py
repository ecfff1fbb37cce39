"""The rules of strings. llguidance reads the keywords that narrow them."""

import json
import math

from llguidance import regex_to_lark

from drystream.core.messages import Json
from drystream.resolver.grammar.schemas.branches import Branch
from drystream.resolver.grammar.writing.lark import NOTHING, count, problem_with
from drystream.resolver.json_schema.modern import STRING_KEYWORDS
from drystream.resolver.json_schema.patterns import for_whole_text, without_lookarounds

_HEX = "[0-9a-fA-F]"
_JSON_CHARACTER = (
    r'[^"\\\x00-\x1f]|\\["\\\/bfnrt]'
    rf"|\\u(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}}"
    rf"|\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
)

# llguidance knows most of these exactly, but only inside JSON's quotes.
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?([zZ]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_URI_REFERENCE = rf"([\w.~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*"
_FORMAT_OUTLINES = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": r"P(\d+[YMWD])*(T(\d+[HMS])+)?",
    "email": r"[\w.!#$%&'*+/=?^`{|}~-]+@[a-zA-Z0-9.-]+",
    "hostname": "[a-zA-Z0-9.-]+",
    "ipv4": r"(\d{1,3}\.){3}\d{1,3}",
    "ipv6": "[0-9a-fA-F:.]+",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": f"[a-zA-Z][a-zA-Z0-9+.-]*:{_URI_REFERENCE}",
    "uri-reference": _URI_REFERENCE,
    "json-pointer": "(/([^~]|~[01])*)?",
}


def json_string(branch: Branch) -> str:
    """Returns a terminal, unless llguidance has to read a keyword."""
    if branch.each("pattern") or _FORMAT_OUTLINES.keys() & branch.each("format"):
        return read_by_llguidance("string", demands_of(branch, STRING_KEYWORDS))
    # llguidance's own string would let `\u00e9` end only as a control character.
    least, most = branch.counts("Length")
    if least > most:
        return NOTHING
    return f'/"({_JSON_CHARACTER}){count(least, most)}"/'


def plain_string(branch: Branch) -> list[str]:
    """The regular expressions that a string with no escapes has to match."""
    if json_string(branch) == NOTHING:
        return [NOTHING]
    formats = _FORMAT_OUTLINES.keys() & branch.each("format")
    patterns = [_FORMAT_OUTLINES[name] for name in sorted(formats)]
    patterns += map(for_whole_text, branch.each("pattern"))
    least, most = branch.counts("Length")
    if least or most < math.inf:
        patterns.append(f"(?s:.){count(least, most)}")
    terminals = [f"/{regex_to_lark(pattern, 'dw')}/" for pattern in patterns]
    return [each for each in terminals if not problem_with(f"start: {each}")]


def demands_of(branch: Branch, keywords: tuple[str, ...]) -> list[Json]:
    return [{keyword: value} for keyword in keywords for value in branch.each(keyword)]


def read_by_llguidance(kind: str, demands: list[Json]) -> str:
    """A keyword that it refuses is loosened, or else left to the validator."""

    def rule(parts: list[Json]) -> str:
        options = {"whitespace_flexible": False}
        schema = {"type": kind, "allOf": parts, "x-guidance": options}
        return f"%json {json.dumps(schema)}"

    problem = problem_with(f"start: {rule(demands)}")
    if not problem:
        return rule(demands)
    if "Unsatisfiable" in problem:
        return NOTHING
    kept: list[Json] = []
    for demand in demands:
        for spelling in (demand, _loosened(demand)):
            if not problem_with(f"start: {rule([*kept, spelling])}"):
                kept.append(spelling)
                break
    return rule(kept)


def _loosened(demand: Json) -> Json:
    if "pattern" in demand:
        return {"pattern": without_lookarounds(demand["pattern"])}
    if outline := _FORMAT_OUTLINES.get(demand.get("format", "")):
        return {"pattern": f"^{outline}$"}
    return {}
