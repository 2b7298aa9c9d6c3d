"""What the tests behind a pooler share."""

import pytest

from pqpool import errors
from tests.support.relay import Link, with_sql

TENANT = "select coalesce(current_setting('app.tenant', true), '')"


class RefusesReadWrite(Link):
    """Makes BEGIN READ WRITE fail, as a standby does."""

    def request(self, request):
        return [with_sql(request, b"begin read write", b"begin refused")]


def let_go(conn):
    """Has the pooler take the backend back. The connection must go through `RefusesReadWrite`."""
    with pytest.raises(errors.SyntaxError), conn.transaction(read_only=False):
        conn.execute("select")
