"""llama.cpp's constants for the two stages that adapt to the chosen tokens."""

# Adaptive-p gives a token the logit -SHARPNESS * d² / (1 + d), where d is its distance
# from the target probability in WIDTHs. llama.cpp adds 5 to all, which changes nothing.
WIDTH = 0.3
SHARPNESS = 10.0

MIROSTAT_SAMPLE = 100
"""Mirostat 1 fits Zipf's law to this many of the best tokens."""
