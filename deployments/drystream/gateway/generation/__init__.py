"""Gets a reply's tokens from the engine, across moves and rewinds."""
