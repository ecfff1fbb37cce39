"""Rewrites a client's JSON schema in terms that xgrammar or a template can read."""
