"""The exception tree. `errors.py` hangs a class for each SQLSTATE on it."""

from __future__ import annotations

from pqpool._reports import Report

BY_SQLSTATE: dict[str, type[DatabaseError]] = {}
NO_MEMORY = "the client ran out of memory"


class Error(Report, Exception):
    """The base of every error that pqpool raises. Its fields are None unless the server has sent them."""


class InterfaceError(Error):
    """Misuse, such as a connection used after give-back or by two callers at once."""


class ConninfoError(InterfaceError, ValueError):
    """A connection string that cannot be read. The message never holds a piece of the password."""


class DatabaseError(Error):
    """A statement or a connection failed."""

    def __init_subclass__(cls) -> None:
        sqlstate = vars(cls).get("sqlstate")
        if sqlstate and BY_SQLSTATE.setdefault(sqlstate, cls) is cls:
            cls.__doc__ = cls.__doc__ or f"SQLSTATE {sqlstate}."


class DataError(DatabaseError):
    """A value that the server, or Python, cannot hold."""


class IntegrityError(DatabaseError):
    """A constraint was violated."""


class ProgrammingError(DatabaseError):
    """The statement or its parameters are wrong."""


class InternalError(DatabaseError):
    """The transaction or the server is in a state that forbids the statement."""


class NotSupportedError(DatabaseError):
    """The server does not support what was asked."""


class TransactionAborted(DatabaseError):
    """A commit that the server turned into a rollback, because an earlier statement had failed."""


class OperationalError(DatabaseError):
    """A failure of the server, the network or the pool, and not of the statement."""


class ConnectError(OperationalError):
    """No connection could be made. The message names each host, port and cause."""


class ConnectionLost(OperationalError):
    """The connection ended while in use. Unless this is a `CommitUnknown`, the work was rolled back."""


class CommitUnknown(ConnectionLost):
    """The connection ended with a commit in flight: the work may or may not be stored."""


class QueryTimeout(OperationalError, TimeoutError):
    """A call outlasted its `timeout`. Its statement is cancelled."""


class CommitTimeout(QueryTimeout, CommitUnknown):
    """A timeout with a commit in flight, so that handlers of either meaning see it."""


class PoolTimeout(OperationalError, TimeoutError):
    """No connection came free within `wait`, or `max_waiting` callers were waiting already."""


class PoolClosed(OperationalError):
    """The pool is closed."""
