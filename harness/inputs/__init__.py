"""Makes chats, calls, grammars and presets."""
