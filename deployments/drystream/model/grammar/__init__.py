"""Holds a request to its grammar, inside the engine."""
