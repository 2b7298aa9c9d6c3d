"""The SQLAlchemy dialect `postgresql+pqpool`, for `create_engine` and `create_async_engine` alike."""

from pqpool.sqlalchemy._dialect import Dialect
from pqpool.sqlalchemy._pool import EnginePool

__all__ = ["Dialect", "EnginePool"]
