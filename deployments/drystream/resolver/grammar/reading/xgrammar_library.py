"""Calls xgrammar's parsers in its native library.

Its Python package would import torch, which costs six seconds and 400 MB.
"""

import json
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from drystream.core.messages import Json


@cache
def load_xgrammar() -> Any:
    """Returns its `Grammar` class."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm_ffi

    package = find_spec("xgrammar")
    assert package
    assert package.origin
    path = Path(package.origin).with_name("libxgrammar_bindings.so")
    library = tvm_ffi.load_module(str(path))
    grammar = type("Grammar", (tvm_ffi.Object,), {"library": library})
    return tvm_ffi.register_object("xgrammar.tvm_ffi_binding.Grammar")(grammar)


def parse_format(part: Json) -> Json:
    """The serialized grammar for one part of a structural tag. Raises ValueError."""
    tag = {"type": "structural_tag", "format": part}
    return _parse("from_structural_tag", json.dumps(tag))


def parse_regex(pattern: str) -> Json:
    """The serialized grammar for a regular expression. Raises ValueError."""
    return _parse("from_regex", pattern, False)


def _parse(constructor: str, *arguments: object) -> Json:
    try:
        grammar = getattr(load_xgrammar(), constructor)(*arguments)
    except Exception as error:  # its errors share no narrower class
        first_line = str(error).strip().partition("\n")[0]
        without_source_line = first_line.rpartition(".cc:")[2].lstrip("0123456789: ")
        raise ValueError(without_source_line) from None
    return dict(json.loads(grammar.serialize_json()))
