"""Talks to a running server, as its clients do."""
