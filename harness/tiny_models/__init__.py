"""Builds small random models, with their templates and adapters."""
