"""HTTP, and the output pipeline.

token IDs → channels → bytes → stops → UTF-8 → dialect
"""
