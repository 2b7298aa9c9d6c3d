"""Waiting: the only layer that knows descriptors, event loops, threads and forks."""
