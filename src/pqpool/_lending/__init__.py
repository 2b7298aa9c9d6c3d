"""Lending sessions, and their upkeep."""
