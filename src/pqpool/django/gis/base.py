"""Django loads this module by its name."""

from __future__ import annotations

from django.contrib.gis.db.backends.postgis import base as postgis
from django.contrib.gis.db.backends.postgis import operations, schema
from psycopg.types import TypeInfo

from pqpool.django import base
from pqpool.django._connection import Connection

FIND_TYPE = (
    "select oid, typarray, oid::regtype::text, typdelim::text from pg_catalog.pg_type where oid = to_regtype($1)"
)


class DatabaseOperations(base.DatabaseOperations, operations.PostGISOperations):
    pass


class DatabaseSchemaEditor(base.DatabaseSchemaEditor, schema.PostGISSchemaEditor):
    pass


class DatabaseWrapper(postgis.DatabaseWrapper, base.DatabaseWrapper):
    SchemaEditorClass = DatabaseSchemaEditor
    ops_class = DatabaseOperations

    def _register_type(self, pg_connection: Connection, typename: str) -> int | None:
        """GeoDjango would look the type up with a function that takes only psycopg's connections."""
        known = self._type_infos[typename]
        if self.alias not in known:
            rows = pg_connection.run(FIND_TYPE, [typename], begin=False)
            infos = (TypeInfo(typename, oid, array, regtype=name, delimiter=comma) for oid, array, name, comma in rows)
            known[self.alias] = next(infos, None)
        oid: int | None = super()._register_type(pg_connection, typename)
        return oid
