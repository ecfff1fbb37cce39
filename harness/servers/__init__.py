"""Starts servers and clusters on loopback."""
