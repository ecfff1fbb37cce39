import pytest

from drystream.core.messages import Chat, Request
from drystream.resolver.chat.default_variables import with_defaults
from tests.unit.conftest import resolver_for

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("defaults", "asked", "kept"),
    [
        ({"a": 1, "b": 1}, {"b": 2}, {"a": 1}),
        ({"thinking": True, "a": 1}, {"enable_thinking": False}, {"a": 1}),
        ({"enable_thinking": False}, {"thinking": True}, {}),
        ({"reasoning_effort": "high"}, {"enable_thinking": False}, {}),
        ({"thinking_budget": 512}, {"enable_thinking": True}, {"thinking_budget": 512}),
    ],
)
def test_a_request_overrides_a_default_under_any_name(defaults, asked, kept):
    chat = with_defaults(Chat(HELLO, template_kwargs=asked), defaults)
    assert chat.template_kwargs == kept | asked


def test_thinking_is_off_unless_a_request_turns_it_on(tiny):
    defaults = {"enable_thinking": False, "unread": 1}
    resolver = resolver_for(tiny["qwen3"].folder, chat_template_kwargs=defaults)
    thinking = Chat(HELLO, template_kwargs={"enable_thinking": True})
    assert "</think>" in resolver.apply_template(Chat(HELLO))
    assert "</think>" not in resolver.apply_template(thinking)
    assert not resolver.prepare(Request(Chat(HELLO))).inert, "it is not the client's"
