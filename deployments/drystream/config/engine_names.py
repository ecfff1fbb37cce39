"""The names that the installed vLLM takes.

They are read from its source, since importing it would load torch.
"""

import ast
import difflib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from drystream.config.settings import EngineConfig

# For each of our settings, the dataclasses whose fields are its keys.
_SOURCES = {
    "engine_args": ("engine/arg_utils.py", ("EngineArgs", "AsyncEngineArgs")),
    "speculative_config": ("config/speculative.py", ("SpeculativeConfig",)),
}


def vllms_folder() -> Path:
    package = find_spec("vllm")
    assert package
    assert package.origin
    return Path(package.origin).parent


def vllms_names(setting: str) -> list[str]:
    file, classes = _SOURCES[setting]
    tree = ast.parse((vllms_folder() / file).read_bytes())
    return [ast.unparse(field.target) for field in fields_in(tree, classes)]


def fields_in(tree: ast.Module, classes: tuple[str, ...]) -> list[ast.AnnAssign]:
    return [
        member
        for node in tree.body
        if isinstance(node, ast.ClassDef) and node.name in classes
        for member in node.body
        if isinstance(member, ast.AnnAssign)
    ]


def unknown_names(config: EngineConfig) -> Iterator[str]:
    """A message for each key that vLLM would refuse."""
    for setting in _SOURCES:
        names = [key.replace("-", "_") for key in getattr(config, setting)]
        known = vllms_names(setting) if names else []
        for name in names:
            if name in known:
                continue
            message = f"{setting}: vLLM has no argument {name}"
            if close := difflib.get_close_matches(name, known, n=1):
                message += f"; did you mean {close[0]}?"
            yield message
