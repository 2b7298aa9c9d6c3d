"""What the text of SQL shows: the lexer, and the readers of a SET and of a function's body."""
