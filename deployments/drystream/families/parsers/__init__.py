"""Sorts a reply's token IDs into thoughts, the answer and calls."""
