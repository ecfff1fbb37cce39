"""Our routers for Serve. Each extends the one before: linking, fair and prefix."""
