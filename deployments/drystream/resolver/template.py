"""The model's chat template, rendered in a sandbox, as transformers renders it."""

import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from drystream.errors import ConfigError, refuse, show
from drystream.messages import Chat

_END_OF_PREFILL = "drystream0end0of0prefill"


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, tool_source: str, named_tokens: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _tojson
        environment.globals.update(
            named_tokens,
            raise_exception=_raise_exception,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
        try:
            self._template = environment.from_string(source)
            self._tool_template = environment.from_string(tool_source) if tool_source else self._template
        except TemplateSyntaxError as error:
            raise ConfigError(f"chat template, line {error.lineno}: {error.message}") from None
        self.source = source
        self.all_sources = source + tool_source
        self.takes_tools = "tools" in meta.find_undeclared_variables(environment.parse(tool_source or source))
        self._reserved = {"messages", "tools", "add_generation_prompt", *environment.globals}

    def render(self, chat: Chat) -> str:
        if not self.source:
            raise refuse("messages", "this model has no chat template; use a completion route")
        if chat.tools and not self.takes_tools:
            raise refuse("tools", "this model's chat template has no tools")
        for name in chat.template_kwargs.keys() & self._reserved:
            raise refuse("chat_template_kwargs", f"{show(name)} is set by the server")
        messages = list(chat.messages)
        if "developer" not in self.source:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        if chat.continue_final_message:
            messages[-1] = messages[-1] | {"content": messages[-1]["content"] + _END_OF_PREFILL}
        try:
            text = (self._tool_template if chat.tools else self._template).render(
                {"documents": None} | chat.template_kwargs,
                messages=messages,
                tools=chat.tools or None,
                add_generation_prompt=chat.add_generation_prompt and not chat.continue_final_message,
            )
        except Exception as error:  # a template is a program, and odd input can make it raise anything
            raise refuse("messages", f"the chat template failed: {error}") from None
        if not chat.continue_final_message:
            return text
        if _END_OF_PREFILL not in text:
            raise refuse("messages", "the chat template drops the final message, so it cannot be continued")
        return text.rpartition(_END_OF_PREFILL)[0]
