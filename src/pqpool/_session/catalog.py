"""Asks a database for its types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pqpool._exceptions import ProgrammingError
from pqpool._quoting import quote_literal
from pqpool._types.types import Types
from pqpool._values import Codec


class Catalog:
    """Finds the types that are the database's own: enums, domains, string types, and those with a codec."""

    def __init__(self, codecs: Mapping[str, Codec]) -> None:
        self.codecs = codecs
        names = ", ".join(quote_literal(name) for name in codecs)
        self.sql = f"""
            select t.oid, case t.typdelim when ',' then t.typarray end, 0::pg_catalog.oid, false, name
            from pg_catalog.unnest(array[{names}]::pg_catalog.text[]) name
                join pg_catalog.pg_type t on t.oid = pg_catalog.to_regtype(name)
            union all
            select oid, typarray, typbasetype, typtype = 'e', null from pg_catalog.pg_type
            where oid >= 10000 and (typtype in ('e', 'd') or typcategory = 'S')"""

    def types(self, rows: Sequence[Sequence[Any]], strict: bool = False) -> Types:
        missing = self.codecs.keys() - {row[4] for row in rows}
        if strict and missing:
            raise ProgrammingError(f"codecs names the type {min(missing)!r}, which this database does not have")
        return Types(rows, self.codecs)
