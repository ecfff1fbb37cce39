"""A dialect only translates: its body to a `Request`, and deltas to its wire form."""
