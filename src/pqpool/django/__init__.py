"""A database backend for Django. Use it with `"ENGINE": "pqpool.django"`."""

from pqpool.django._observing import for_each_pool
from pqpool.django._settings import allow_stale, using_settings

__all__ = ["allow_stale", "for_each_pool", "using_settings"]
