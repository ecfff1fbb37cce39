"""From a structural tag, with its schemas and GBNF, to expressions."""
