"""What every route shares: keys and CORS, and reading a body within the limits."""
