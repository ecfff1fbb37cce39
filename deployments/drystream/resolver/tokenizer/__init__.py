"""Between text and token IDs."""
