"""What families are built from: a parser for markers, and readers of calls."""
