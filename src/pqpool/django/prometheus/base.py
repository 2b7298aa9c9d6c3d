"""Django loads this module by its name."""

from __future__ import annotations

import functools
from typing import Any

from django_prometheus.db.common import DatabaseWrapperMixin, ExportingCursorWrapper

from pqpool.django import base
from pqpool.django._cursor import Cursor

_counting_cursor = functools.lru_cache(64)(ExportingCursorWrapper)


class DatabaseWrapper(DatabaseWrapperMixin, base.DatabaseWrapper):
    create_cursor = base.DatabaseWrapper.create_cursor

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        borrow = super().get_new_connection(conn_params)
        borrow.cursor_factory = _counting_cursor(Cursor, self.alias, self.vendor)
        return borrow
