"""The flags of the installed `vllm serve`, as its source declares them."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Literal, NamedTuple

from drystream.config.engine_names import fields_in, vllms_folder
from drystream.config.sources import flag_name

Kind = Literal["switch", "integer", "number", "text", "mapping", "list", "any"]

_OPPOSITES = {"--enable-": "--disable-", "--disable-": "--enable-"}
_KINDS: dict[str, Kind] = {
    "bool": "switch",
    "list": "list",
    "set": "list",
    "dict": "mapping",
    "HfOverrides": "mapping",
    "int": "integer",
    "OptimizationLevel": "integer",
    "float": "number",
    "str": "text",
}


class Flag(NamedTuple):
    name: str
    kind: Kind
    is_for_engine: bool = False
    default: object = None
    holds_integers: bool = False
    is_negated: bool = False


@cache
def installed_flags() -> dict[str, Flag]:
    """Each of them under all its spellings. There are none without vLLM."""
    if find_spec("vllm") is None:
        return {}
    engine = ast.parse((vllms_folder() / "engine/arg_utils.py").read_bytes())
    # The file's folder differs between releases.
    (file,) = vllms_folder().glob("entrypoints/*/cli_args.py")
    server = ast.parse(file.read_bytes())

    server_fields = fields_in(server, ("BaseFrontendArgs", "FrontendArgs"))
    engine_fields = fields_in(engine, ("EngineArgs", "AsyncEngineArgs"))
    fields = [_from_field(field, is_for_engine=True) for field in engine_fields]
    fields += [_from_field(field, is_for_engine=False) for field in server_fields]
    flags = {flag_name(flag.name): flag for flag in fields}
    for spellings, is_switch in [*_added_flags(engine), *_added_flags(server)]:
        name = spellings[0].lstrip("-").replace("-", "_")
        plain = Flag(name, "switch", default=False) if is_switch else Flag(name, "any")
        flags |= dict.fromkeys(spellings, flags.get(spellings[0], plain))
    return dict(_negations(flags)) | flags


def _from_field(field: ast.AnnAssign, is_for_engine: bool) -> Flag:
    annotation = ast.unparse(field.annotation).strip("'")
    default = None
    with suppress(ValueError):  # most of the engine's are not literals
        default = ast.literal_eval(field.value or "None")
    holds_integers = "list[int" in annotation
    name = ast.unparse(field.target)
    return Flag(name, _kind_of(annotation), is_for_engine, default, holds_integers)


def _kind_of(annotation: str) -> Kind:
    types = [member.partition("[")[0] for member in annotation.split(" | ")]
    if {"bool", "str"} <= set(types):
        return "any"
    if any(name.endswith("Config") for name in types):
        return "mapping"
    return next((kind for name, kind in _KINDS.items() if name in types), "any")


def _added_flags(tree: ast.Module) -> Iterator[tuple[list[str], bool]]:
    """The spellings in each `add_argument`, and whether it takes no value."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), arguments, keywords):
                texts = [x.value for x in arguments if isinstance(x, ast.Constant)]
                spellings = [str(text) for text in texts if str(text).startswith("-")]
                if spellings:
                    yield spellings, "action='store_true'" in map(ast.unparse, keywords)


def _negations(flags: dict[str, Flag]) -> Iterator[tuple[str, Flag]]:
    for spelling, flag in flags.items():
        if flag.kind != "switch" or not spelling.startswith("--"):
            continue
        negated = flag._replace(is_negated=True)
        yield f"--no-{spelling[2:]}", negated
        for prefix, opposite in _OPPOSITES.items():
            if spelling.startswith(prefix):
                yield opposite + spelling.removeprefix(prefix), negated
