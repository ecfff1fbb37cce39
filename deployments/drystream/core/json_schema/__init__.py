"""What both the resolver and the parser of a call need to know of JSON Schema."""
