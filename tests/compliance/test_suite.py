import sqlalchemy.dialects.postgresql.provision  # noqa: F401
from sqlalchemy.testing.suite import *  # noqa: F403
from sqlalchemy.testing.suite import ServerSideCursorsTest as _ServerSideCursorsTest

from pqpool.dbapi import _ServerCursor


class ServerSideCursorsTest(_ServerSideCursorsTest):
    def _is_server_side(self, cursor):
        """The suite recognises only the cursors of SQLAlchemy's own drivers."""
        return isinstance(cursor, _ServerCursor) or super()._is_server_side(cursor)
