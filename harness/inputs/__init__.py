"""Makes chats, calls and grammars."""
