"""Runs Triton's kernels, with or without a GPU."""
