"""The fields that the dialects share, and what becomes of a key that none reads."""
