"""Finds a model that repeats itself, and tells the client what was done about it."""
