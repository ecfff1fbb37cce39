"""A Jinja sandbox that seals a control token only if the template wrote all of it.

The template's literals have the type `OwnText`, and so has what it makes of them alone,
as in `'<|' + role + '|>'`. Everything else is a plain `str`, which is never sealed. So
an operation that this file does not know errs toward text.
"""

import operator
from collections.abc import Callable, Iterable
from functools import cache, reduce
from itertools import groupby
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from drystream.resolver.chat.seals import Seals


def _keeping_ownership(method: Callable[..., str]) -> Any:
    def call(*arguments: Any) -> str:
        return _made_from(arguments, method(*arguments))

    return call


class OwnText(str):
    """Text in which the client had no part."""

    __slots__ = ()

    def __new__(cls, text: str) -> Any:
        # Jinja casts some results to the type of an operand, whatever else went into
        # them.
        return text

    def __str__(self) -> str:
        return self

    upper = _keeping_ownership(str.upper)
    lower = _keeping_ownership(str.lower)
    capitalize = _keeping_ownership(str.capitalize)
    title = _keeping_ownership(str.title)
    strip = _keeping_ownership(str.strip)
    __mod__ = _keeping_ownership(str.__mod__)


class _OwnList(list[Any]):
    """A list that the template has made, and so may change."""


def _as_own(text: str) -> str:
    return str.__new__(OwnText, text)


def _is_own(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_own, value))
    return value is None or type(value) is OwnText


def _made_from(operands: tuple[Any, ...], result: str) -> str:
    if _is_own(operands):
        return _as_own(result)
    return result


class _Rewriter(NodeTransformer):
    """Sends literals, and each run of `+` or `~`, through the sandbox's filters."""

    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        if isinstance(node.value, str):
            return self._filtered("own literal", node)
        return node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Expr:
        return self._filtered("own literal", nodes.Const(node.data))

    def visit_List(self, node: nodes.List) -> nodes.Expr:
        return self._filtered("own list", self._tuple(node.items))

    def visit_Concat(self, node: nodes.Concat) -> nodes.Expr:
        return self._filtered("own concat", self._tuple(node.nodes))

    def visit_Add(self, node: nodes.Add) -> nodes.Expr:
        # In `text + '<|' + role + '|>'`, the client's text must not swallow the pieces
        # one by one.
        operands = []
        rest: nodes.Expr = node
        while isinstance(rest, nodes.Add):
            operands.append(rest.right)
            rest = rest.left
        return self._filtered("own add", self._tuple([rest, *reversed(operands)]))

    def _tuple(self, operands: list[nodes.Expr]) -> nodes.Expr:
        return nodes.Tuple([self.visit(operand) for operand in operands], "load")

    def _filtered(self, name: str, operand: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(operand, name, [], [], None, None)


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, seals: Seals, **options: Any) -> None:
        super().__init__(**options)
        self._seals = seals
        self._own_literal = cache(self.own)
        self.filters["own literal"] = self._literal
        self.filters["own concat"] = self._concat
        self.filters["own add"] = self._add
        self.filters["own list"] = pass_context(lambda _, items: _OwnList(items))

    def load(self, source: str) -> Template:
        tree = _Rewriter().visit(self.parse(source))
        tree.set_lineno(1)
        tree.set_environment(self)
        return self.from_string(tree)

    def own(self, text: str) -> str:
        """For text that is as trusted as the template's."""
        return _as_own(self._seals.seal(text))

    def concat(self, pieces: Iterable[str]) -> str:
        """Jinja joins the output of a template, a macro or a block with this."""
        runs = []
        for kind, run in groupby(pieces, type):
            text = "".join(run)
            if kind is OwnText:
                text = self.own(text)
            runs.append(text)
        if len(runs) == 1:
            return runs[0]
        return "".join(runs)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        safe_format = super().wrap_str_format(value)
        if safe_format is None:
            return None

        def format_text(*arguments: Any, **named: Any) -> str:
            text = safe_format(*arguments, **named)
            if _is_own((value.__self__, *arguments, *named.values())):
                return self.own(text)
            return text

        return format_text

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # By way of bytes, a codec could read a seal out of an escape sequence that the
        # client typed.
        if isinstance(obj, str) and attr == "encode":
            return False
        if type(obj) is _OwnList and attr in ("append", "pop"):
            return True
        return super().is_safe_attribute(obj, attr, value)

    # Jinja runs a filter while it compiles, and forgets the result's type, unless the
    # filter takes the context.
    @pass_context
    def _literal(self, _: Context, text: str) -> str:
        return self._own_literal(text)

    def _concat(self, operands: tuple[Any, ...]) -> str:
        return self.concat(map(str, operands))

    def _add(self, operands: tuple[Any, ...]) -> Any:
        if {str, OwnText}.issuperset(map(type, operands)):
            return self.concat(operands)
        return reduce(operator.add, operands)
