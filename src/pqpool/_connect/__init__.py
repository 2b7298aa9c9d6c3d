"""From a conninfo to a session: reading it, trying each address, and making the connection ready."""
