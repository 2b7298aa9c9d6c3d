"""The conversation with one server: the only layer that calls libpq."""
