"""What is known of the catalog, name by name, and what follows from it for a statement. It does no I/O."""
