"""A PostgreSQL connection pool whose every lend is clean, at no round trip."""

from pqpool import errors
from pqpool._connect.conninfo import Conninfo
from pqpool._connection import Connection, connect
from pqpool._connection_async import AsyncConnection, connect_async
from pqpool._exceptions import (
    CommitUnknown,
    ConnectError,
    ConnectionLost,
    ConninfoError,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    PoolClosed,
    PoolTimeout,
    ProgrammingError,
    QueryTimeout,
    TransactionAborted,
)
from pqpool._listener import AsyncListener, Listener
from pqpool._pool import Pool
from pqpool._pool_async import AsyncPool
from pqpool._quoting import quote_identifier
from pqpool._reports import Notice
from pqpool._stats import Diagnosis, Observer, Stats
from pqpool._values import Codec, Gap, Interval, Json, Notification, Range
from pqpool._wire.wire import Result, Row, libpq_version

__version__ = "0.2.0"

__all__ = [
    "AsyncConnection",
    "AsyncListener",
    "AsyncPool",
    "Codec",
    "CommitUnknown",
    "ConnectError",
    "Connection",
    "ConnectionLost",
    "Conninfo",
    "ConninfoError",
    "DataError",
    "DatabaseError",
    "Diagnosis",
    "Error",
    "Gap",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "Interval",
    "Json",
    "Listener",
    "NotSupportedError",
    "Notice",
    "Notification",
    "Observer",
    "OperationalError",
    "Pool",
    "PoolClosed",
    "PoolTimeout",
    "ProgrammingError",
    "QueryTimeout",
    "Range",
    "Result",
    "Row",
    "Stats",
    "TransactionAborted",
    "connect",
    "connect_async",
    "errors",
    "libpq_version",
    "quote_identifier",
]
