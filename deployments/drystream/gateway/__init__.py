"""Serves HTTP, and turns the engine's tokens into a reply."""
