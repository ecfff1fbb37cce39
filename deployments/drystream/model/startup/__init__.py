"""Starts vLLM: what the machine needs, the engine's arguments, and the warm-up."""
