"""Each dialect only translates: its request to a `Request`, and deltas to its wire form."""
