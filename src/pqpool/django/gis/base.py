"""Django loads this module by its name."""

from __future__ import annotations

from django.contrib.gis.db.backends.postgis import base as postgis
from django.contrib.gis.db.backends.postgis import operations, schema

from pqpool.django import base


class DatabaseOperations(base.DatabaseOperations, operations.PostGISOperations):
    pass


class DatabaseSchemaEditor(base.DatabaseSchemaEditor, schema.PostGISSchemaEditor):
    pass


class DatabaseWrapper(postgis.DatabaseWrapper, base.DatabaseWrapper):
    SchemaEditorClass = DatabaseSchemaEditor
    ops_class = DatabaseOperations
