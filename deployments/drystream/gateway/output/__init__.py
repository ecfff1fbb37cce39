"""The output pipeline: token IDs → channels → bytes → stops → UTF-8 → events."""
