"""The model's chat template, rendered in a sandbox, as transformers renders it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, ClassVar, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from drystream.core.messages import Chat, Image, Json
from drystream.errors import ConfigError, refuse, show
from drystream.resolver.chat.history.fitting import History
from drystream.resolver.chat.images import ContentParts, marks_in
from drystream.resolver.chat.probe import (
    ANSWER,
    QUESTION,
    Probe,
    sample_call,
    sample_tool,
)
from drystream.resolver.chat.sandbox import Sandbox
from drystream.resolver.chat.seals import Seals
from drystream.resolver.chat.thinking_switch import EFFORT, USUAL, ThinkingSwitch
from drystream.resolver.chat.tool_defaults import ToolDefaults
from drystream.resolver.chat.tool_schemas import ToolSchemas

_END_OF_PREFILL = "drystream0end0of0prefill"
_ROLES = ("system", "developer", "user", "assistant", "tool")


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


def _developer_as_system(message: Json) -> Json:
    if message["role"] == "developer":
        return message | {"role": "system"}
    return message


class _FittedTemplate:
    """One template, and what has to change in a chat before it can render that."""

    def __init__(
        self, template: Template, tools: list[Json] | None, roles: dict[str, str]
    ) -> None:
        self._template = template
        self._roles = roles
        self.content_parts = ContentParts(Probe(self._render_as_given, tools))
        probe = Probe(self._render, tools)
        self.history = History(probe)
        self._tool_defaults = ToolDefaults(probe)
        self._tool_schemas = ToolSchemas(probe)
        self.thinking_switch = ThinkingSwitch(probe)
        named = {"role": "user", "content": QUESTION, "name": ANSWER}
        self.shows_names = ANSWER in probe.text([named])

    def render(self, chat: Chat) -> str:
        # Simplifying a faulty schema can lead the template to a part of it that it
        # would have passed over.
        with suppress(Exception):
            simple_tools = self._tool_schemas.adapt(chat.tools)
            if simple_tools != chat.tools:
                return self._render_chat(replace(chat, tools=simple_tools))
        return self._render_chat(chat)

    def _render_chat(self, chat: Chat) -> str:
        is_prefilled = chat.continue_final_message
        variables = self.thinking_switch.adapt(chat.template_kwargs) | {
            "tools": self._tool_defaults.adapt(chat.tools) or None,
            "add_generation_prompt": chat.add_generation_prompt and not is_prefilled,
        }
        return self.history.render(
            chat.messages,
            is_prefilled,
            lambda messages: self._render(variables | {"messages": messages}),
        )

    def _render(self, variables: Json) -> str:
        messages = list(map(self.content_parts.adapt, variables["messages"]))
        return self._render_as_given(variables | {"messages": messages})

    def _render_as_given(self, variables: Json) -> str:
        messages = [self._with_own_role(message) for message in variables["messages"]]
        return self._template.render({"documents": None} | variables, messages=messages)

    def _with_own_role(self, message: Json) -> Json:
        role = message["role"]
        return message | {"role": self._roles.get(role, role)}


class ChatTemplate:
    def __init__(
        self,
        source: str,
        tool_source: str,
        named_tokens: dict[str, str],
        seals: Seals | None = None,
    ) -> None:
        self._seals = seals or Seals()
        environment = Sandbox(
            self._seals,
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _GenerationTag],
        )
        environment.filters["tojson"] = _tojson
        environment.globals.update(
            {name: environment.own(token) for name, token in named_tokens.items()},
            raise_exception=_raise_exception,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
        try:
            template = environment.load(source)
            tool_template = template
            if tool_source:
                tool_template = environment.load(tool_source)
        except TemplateSyntaxError as error:
            raise ConfigError(
                f"chat template, line {error.lineno}: {error.message}"
            ) from None
        self.source = source
        self.takes_pairs = '"document"' in source.replace("'", '"')
        self._template = template
        self._tool_template = tool_template
        self.all_sources = source + tool_source
        self._variables = meta.find_undeclared_variables(environment.parse(source))
        self._tool_variables = self._variables
        if tool_source:
            tree = environment.parse(tool_source)
            self._tool_variables = meta.find_undeclared_variables(tree)
        self.takes_tools = "tools" in self._tool_variables
        self._reserved = {
            "messages",
            "tools",
            "add_generation_prompt",
            *environment.globals,
        }
        self._tool_source = tool_source
        self._named_tokens = named_tokens
        # Some templates build a control token from the role. A client only picks a
        # role, and does not spell it.
        roles = {role: environment.own(role) for role in _ROLES}
        # Even a single template may take a history without tools that it cannot take
        # with them.
        self._with_tools = cache(
            partial(_FittedTemplate, tool_template, [sample_tool()], roles)
        )
        self._without_tools = cache(partial(_FittedTemplate, template, None, roles))
        if seals:
            # This one renders the requests, and the first of them should not wait for
            # the probes.
            self._with_tools()
            self._without_tools()

    def sealing(self, seals: Seals) -> "ChatTemplate":
        """The same template, but it writes its control tokens as seals."""
        return ChatTemplate(self.source, self._tool_source, self._named_tokens, seals)

    @cached_property
    def sources_and_sample(self) -> str:
        """It may write a marker from parts, which only a rendered call shows."""
        chat = sample_call()
        probe = Probe(self._tool_template.render, chat.tools)
        call = probe.text(chat.messages, add_generation_prompt=False)
        return self.all_sources + probe.opening() + call

    def without_thinking(self, chat: Chat) -> Chat:
        switch = self._fitted(chat).thinking_switch
        return replace(chat, template_kwargs=switch.turned_off(chat.template_kwargs))

    def has_thinking_switch(self, chat: Chat) -> bool:
        return self._fitted(chat).thinking_switch.exists

    def shows_names(self, chat: Chat) -> bool:
        return self._fitted(chat).shows_names

    @property
    def image_placeholder(self) -> str:
        return self._without_tools().content_parts.placeholder

    def images_in_order(self, chat: Chat) -> list[Image]:
        """Fitting a history may put tools' results in another order."""
        if not chat.images:
            return []
        fitted = self._fitted(chat).history.fit(chat.messages)
        return [chat.images[mark] for mark in marks_in(fitted)]

    def render_pair(self, query: str, document: str) -> str:
        """For a reranker. These are the roles that vLLM gives such a template."""
        messages = [
            {"role": "query", "content": query},
            {"role": "document", "content": document},
        ]
        return self._template.render(messages=messages)

    def unread_variables(self, chat: Chat) -> Iterator[str]:
        """Those of the chat's own that cannot change its prompt."""
        yield from self._fitted(chat).thinking_switch.unheard(chat.template_kwargs)
        read = self._tool_variables if chat.tools else self._variables
        for name in chat.template_kwargs:
            if name not in read and name not in (USUAL, EFFORT):
                yield name

    def render(self, chat: Chat) -> str:
        if not self.source:
            raise refuse(
                "messages", "this model has no chat template; use a completion route"
            )
        if chat.tools and not self.takes_tools:
            raise refuse("tools", "this model's chat template has no tools")
        for name in chat.template_kwargs.keys() & self._reserved:
            raise refuse("chat_template_kwargs", f"{show(name)} is set by the server")
        messages = list(chat.messages)
        if "developer" not in self.source:
            messages = [_developer_as_system(message) for message in messages]
        if chat.continue_final_message:
            content = messages[-1]["content"] + _END_OF_PREFILL
            messages[-1] = messages[-1] | {"content": content}
        try:
            text = self._fitted(chat).render(replace(chat, messages=messages))
        except Exception as error:
            # A template is a program, and odd input can make it raise anything.
            cause = self._seals.unseal(str(error))
            raise refuse("messages", f"the chat template failed: {cause}") from None
        if not chat.continue_final_message:
            return text
        if _END_OF_PREFILL not in text:
            raise refuse(
                "messages",
                "the chat template drops the final message, so it cannot be continued",
            )
        return text.rpartition(_END_OF_PREFILL)[0]

    def _fitted(self, chat: Chat) -> _FittedTemplate:
        return self._with_tools() if chat.tools else self._without_tools()
