"""The ways of writing a call. Each form has a reader, and a grammar."""
