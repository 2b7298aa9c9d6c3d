"""What lasts on a connection between statements: its cache, its reset, and how it holds its backend."""
