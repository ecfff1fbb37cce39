"""Divides one engine among the keys and the priorities."""
