"""From GBNF, Lark or a regular expression to expressions."""
