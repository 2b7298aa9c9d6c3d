"""Pickles name these as this module's, and must open in every later version."""

from pqpool._types.types import _restore_row
from pqpool._wire.wire import Result

__all__ = ["Result", "_restore_row"]
