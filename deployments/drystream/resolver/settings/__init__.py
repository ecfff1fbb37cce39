"""Resolves the settings that need the tokenizer, and finds those with no effect."""
