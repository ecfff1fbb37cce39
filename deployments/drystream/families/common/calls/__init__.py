"""Finds a call among the tokens, holds or streams it, and types its values."""
