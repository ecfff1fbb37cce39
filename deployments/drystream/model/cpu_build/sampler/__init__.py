"""The logits processor of the CPU build, with its stages compiled by Numba."""
