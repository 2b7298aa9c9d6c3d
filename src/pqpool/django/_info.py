"""What psycopg's users ask about a connection, and about its database's types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from psycopg import pq, sql
from psycopg.types import TypeInfo

from pqpool import dbapi, driver

if TYPE_CHECKING:
    from pqpool.django._connection import Connection

_fetch_by_psycopg: Any = vars(TypeInfo)["fetch"].__func__


def _fetch(cls: Any, conn: Any, name: Any) -> Any:
    if not isinstance(conn, dbapi.Connection):
        return _fetch_by_psycopg(cls, conn, name)
    ours: Any = conn
    name = name.as_string(ours) if isinstance(name, sql.Composable) else name
    with ours.transaction(), ours.execute(cls._get_info_query(ours), {"name": name}) as cursor:
        names = [column.name for column in cursor.description]
        return cls._from_records(name, [dict(zip(names, row, strict=True)) for row in cursor])


# It accepts only psycopg's own connections, and has no hook for others. pgvector and GeoDjango call it.
TypeInfo.fetch = classmethod(_fetch)  # type: ignore[assignment,method-assign]


class Info:
    """As psycopg's `ConnectionInfo`."""

    vendor, encoding = "PostgreSQL", "utf-8"

    def __init__(self, connection: Connection) -> None:
        self._connection, given = connection, connection.source.conninfo
        self.server_version = connection.source.server_version
        self.dbname, self.user, self.host = given.get("dbname", ""), given.get("user", ""), given.get("host", "")
        self.port = int(given.get("port", "").partition(",")[0] or 5432)

    def get_parameters(self) -> dict[str, str]:
        return {key: value for key, value in self._connection.source.conninfo.items() if "password" not in key}

    def parameter_status(self, name: str) -> str | None:
        rows = self._connection.run("select pg_catalog.current_setting($1, true)", [name], begin=False)
        value: str | None = rows[0][0]
        return value

    @property
    def backend_pid(self) -> int:
        self._connection.wait(driver.hold(self._connection.lease))
        return self._connection.lease.backend_pid

    @property
    def transaction_status(self) -> pq.TransactionStatus:
        lease = self._connection.lease
        if lease.closed:
            return pq.TransactionStatus.UNKNOWN
        if not driver.has_begun(lease):
            return pq.TransactionStatus.IDLE
        return pq.TransactionStatus.INERROR if driver.is_failed(lease) else pq.TransactionStatus.INTRANS
