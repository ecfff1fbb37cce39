"""Reads and checks the files of a model and its adapters, at startup."""
