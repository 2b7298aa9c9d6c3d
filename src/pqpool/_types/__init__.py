"""Values to and from bytes, a file for each family of types."""
