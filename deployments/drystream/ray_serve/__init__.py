"""How we run on Ray Serve: its config, routing, transport and live settings."""
