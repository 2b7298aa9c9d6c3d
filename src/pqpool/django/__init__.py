"""A database backend for Django. Use it with `"ENGINE": "pqpool.django"`."""

from pqpool.django._settings import using_settings

__all__ = ["using_settings"]
