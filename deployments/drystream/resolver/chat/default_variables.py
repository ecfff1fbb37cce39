"""The server's `chat_template_kwargs`, which lie under a request's own."""

from dataclasses import replace

from drystream.core.messages import Chat, Json
from drystream.errors import ConfigError, RequestError
from drystream.resolver.chat.probe import QUESTION, sample_tool
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.chat.thinking_switch import agreeing_with


def with_defaults(chat: Chat, defaults: Json) -> Chat:
    own = chat.template_kwargs
    return replace(chat, template_kwargs=agreeing_with(own, defaults) | own)


def check_defaults(template: ChatTemplate, defaults: Json) -> None:
    """Refuses defaults with which every chat would fail."""
    if not (defaults and template.source):
        return
    try:
        template.render(_plain_chat(defaults))
    except RequestError as error:
        cause = str(error).partition(": ")[2]
        raise ConfigError(f"chat_template_kwargs: {cause}") from None


def unread_defaults(template: ChatTemplate, defaults: Json) -> list[str]:
    """Those that can change no prompt, with tools or without."""
    plain = _plain_chat(defaults)
    with_tools = replace(plain, tools=[sample_tool()])
    unread = set(template.unread_variables(plain))
    return sorted(unread.intersection(template.unread_variables(with_tools)))


def _plain_chat(variables: Json) -> Chat:
    return Chat([{"role": "user", "content": QUESTION}], template_kwargs=variables)
