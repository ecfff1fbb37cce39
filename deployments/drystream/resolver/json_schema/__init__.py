"""Reads a client's JSON schema: for a validator, for a grammar and for a template."""
