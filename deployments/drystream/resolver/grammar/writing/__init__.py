"""From expressions to llguidance's Lark, with lexemes that its lexer cannot misread."""
