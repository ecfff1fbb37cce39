"""Checks that the internals of a library are still where our code expects them."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[1] / "deployments" / "drystream"

_NAMED_TUPLE_API = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
# The modules of vLLM's documented classes and extension points.
_VLLMS_PUBLIC_MODULES = {
    "vllm",
    "vllm.config",
    "vllm.logprobs",
    "vllm.lora.request",
    "vllm.sampling_params",
    "vllm.v1.sample.logits_processor",
    "vllm.v1.worker.gpu.sample.logits_processor",
}


class Internal(NamedTuple):
    """One thing of a library's that we use, and that the library does not promise."""

    target: str
    """`module:name` or `module:Class.attribute`. A function has its parameters after
    it, without annotations or default values: `module:Class.f(self, a, *, b=...)`."""
    files: str
    """Those that use it, from the package's folder, with spaces between them."""
    why: str
    on: str = ""
    """What the files take it from, such as `outputs` for `self.outputs.get`, or the
    class that overrides it. Several have spaces between them."""

    @property
    def path(self) -> str:
        return self.target.partition("(")[0]

    @property
    def name(self) -> str:
        return re.split("[:.]", self.path)[-1]


def uses(files: str, why: str, *targets: str, on: str = "") -> list[Internal]:
    """The entries of several things that the same files need for one reason."""
    return [Internal(target, files, why, on) for target in targets]


def check_in_library(internal: Internal) -> None:
    """Fails if the thing is gone, or is a function with other parameters."""
    owner = pkgutil.resolve_name(internal.path.removesuffix(internal.name)[:-1])
    found = internal.path
    if hasattr(owner, internal.name):
        thing = getattr(owner, internal.name)
        if inspect.isroutine(thing) or "(" in internal.target:
            found += _parameters(thing)
    else:
        is_set = inspect.isclass(owner) and _instances_have(owner, internal.name)
        assert is_set, f"{internal.path} is gone; see {internal.files}"
    assert found == internal.target, f"it is now {found}; see {internal.files}"


def check_still_used(internal: Internal) -> None:
    """Fails if the code of one of the entry's files no longer uses it."""
    is_member = "." in internal.path.partition(":")[2]
    if is_member and "_" not in internal.name:
        assert internal.on, f"many things have a `{internal.name}`; add `on=`"
    for file in internal.files.split():
        mentions = _mentions(PACKAGE / file)
        owners = {owner for owner, name in mentions if name == internal.name}
        if is_member and internal.on:
            owners &= set(internal.on.split())
        assert owners, f"{file} does not use {internal.path}"


def unlisted_private_names(
    files: Iterable[Path], internals: Iterable[Internal]
) -> list[str]:
    """The underscore names of others that these files use, and that no entry has."""
    listed = {
        (PACKAGE / file, internal.name)
        for internal in internals
        for file in internal.files.split()
    }
    return [
        f"{file.name}: {name}"
        for file in sorted(files)
        for name in sorted(_private_names_of_others(file))
        if (file, name) not in listed
    ]


def unlisted_vllm_imports(
    files: Iterable[Path], internals: Iterable[Internal]
) -> set[str]:
    listed = set()
    for internal in internals:
        module, _, attributes = internal.path.partition(":")
        listed |= {module, f"{module}.{attributes.partition('.')[0]}"}
    return {name for file in files for name in _imports_from_vllm(file)} - listed


def _parameters(function) -> str:
    signature = inspect.signature(function)
    bare = []
    for parameter in signature.parameters.values():
        if parameter.default is not parameter.empty:
            parameter = parameter.replace(default=...)
        bare.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _instances_have(cls: type, name: str) -> bool:
    return any(
        name in inspect.get_annotations(base) or name in _assigned_to_self(base)
        for base in cls.__mro__
    )


@cache
def _assigned_to_self(cls: type) -> set[str]:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):  # it is not written in Python
        return set()
    return {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(source)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


def _mentions(file: Path) -> Iterator[tuple[str, str]]:
    """Each name that the code takes from something or gives to it, after that thing."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Attribute(value=owner, attr=name):
                yield _last_name(owner), name
            case ast.ImportFrom(module=module, names=aliases):
                yield from ((module, alias.name) for alias in aliases)
            case ast.Call(
                func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=name), *_]
            ):
                yield _last_name(owner), name
            case ast.Call(func=function, keywords=keywords):
                yield from ((_last_name(function), each.arg) for each in keywords)
            case ast.ClassDef(name=owner, body=body):
                yield from ((owner, name) for name in _defined_by(body))


def _last_name(expression: ast.expr) -> str:
    return ast.unparse(expression).rpartition(".")[2]


def _defined_by(statements: list[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
            ):
                yield name


def _private_names_of_others(file: Path) -> set[str]:
    """Those that it imports, or takes from anything but `self` and `cls`."""
    names = set()
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name) | ast.alias(name=name):
                names.update(name.split("."))
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[owner, ast.Constant(value=str(name)), *_],
            ) if ast.unparse(owner) not in ("self", "cls"):
                names.add(name)
    private = {name for name in names if re.match("_[^_]", name)}
    return private - _NAMED_TUPLE_API


def _imports_from_vllm(file: Path) -> Iterator[str]:
    """Those from modules that vLLM does not document."""

    def is_internal(module: str) -> bool:
        return module.startswith("vllm") and module not in _VLLMS_PUBLIC_MODULES

    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if is_internal(alias.name))
        elif isinstance(node, ast.ImportFrom) and is_internal(node.module):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
