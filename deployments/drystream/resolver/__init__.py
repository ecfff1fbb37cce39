"""Text to token IDs, and settings to resolved settings. Never on the per-token path."""
