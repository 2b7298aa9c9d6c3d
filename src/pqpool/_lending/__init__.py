"""Lending sessions, and their upkeep. `_core.pyx` is the module of the Cython here."""
