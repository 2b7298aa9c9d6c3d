"""How a session keeps its backend, and how it is cleaned."""
