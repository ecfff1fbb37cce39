"""Renders a chat with the model's template, and keeps a client's text as text."""
