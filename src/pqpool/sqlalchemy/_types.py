"""How SQLAlchemy's types differ with pqpool as the driver."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql import pg_catalog, ranges
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.dialects.postgresql.json import JSONPathType
from sqlalchemy.engine import processors

import pqpool

Processor = Callable[[Any], Any]

FLOAT_OIDS = (700, 701, 1021, 1022)
MAY_TAKE_CONTAINERS = (postgresql.HSTORE, postgresql.DOMAIN, types.UserDefinedType)
IS_BARE_CAST = re.compile(r'::(\w|\.|\[]|"[^"]*")+').fullmatch  # one with a length would cut a value short


def _unless_none(convert: Processor) -> Processor:
    return lambda value: None if value is None else convert(value)


def _cast(base: type, **more: str) -> type:
    """A subclass whose parameters are rendered with a cast, since a str or None has no type of its own."""
    return type(f"Cast{base.__name__}", (base,), {"render_bind_cast": True, "__module__": __name__, **more})


class _Number:
    asdecimal: bool
    _effective_decimal_return_scale: int

    def bind_processor(self, dialect: Any) -> None:
        return None

    def result_processor(self, dialect: Any, coltype: Any) -> Processor | None:
        if not self.asdecimal:
            return None if coltype in FLOAT_OIDS else processors.to_float
        if coltype in FLOAT_OIDS:
            return processors.to_decimal_processor_factory(Decimal, self._effective_decimal_return_scale)
        return None


class _Decoded:
    def result_processor(self, dialect: Any, coltype: Any) -> None:
        return None


class _JsonPath(JSONPathType):
    def bind_processor(self, dialect: Any) -> Processor:
        # As a list, a key that holds a comma or a brace stays one key.
        return lambda path: path if isinstance(path, str) else [str(step) for step in path or ()]


class _Array(postgresql.ARRAY[Any]):
    render_bind_cast = True


class _Hstore(postgresql.HSTORE):
    def bind_processor(self, dialect: Any) -> None:
        return None

    def result_processor(self, dialect: Any, coltype: Any) -> None:
        return None


class _OidList:
    """The catalog's vectors, which arrive as text."""

    def result_processor(self, dialect: Any, coltype: Any) -> Processor:
        return _unless_none(lambda text: [int(number) for number in text.split()] if isinstance(text, str) else text)


def _to_driver(value: Any) -> Any:
    if not isinstance(value, ranges.Range):
        return value
    return pqpool.Range(bounds="empty") if value.empty else pqpool.Range(value.lower, value.upper, value.bounds)


def _from_driver(value: Any) -> Any:
    if not isinstance(value, pqpool.Range):
        return value
    if value.bounds == "empty":
        return ranges.Range(empty=True)
    return ranges.Range(value.lower, value.upper, bounds=value.bounds)  # type: ignore[arg-type]


class _Range(ranges.AbstractSingleRangeImpl[Any]):
    def bind_processor(self, dialect: Any) -> Processor:
        return _to_driver

    def result_processor(self, dialect: Any, coltype: Any) -> Processor:
        return _from_driver


class _Multirange(ranges.AbstractMultiRangeImpl[Any]):
    def bind_processor(self, dialect: Any) -> Processor:
        return _unless_none(lambda value: value if isinstance(value, str) else list(map(_to_driver, value)))

    def result_processor(self, dialect: Any, coltype: Any) -> Processor:
        return _unless_none(lambda value: ranges.MultiRange(map(_from_driver, value)))


class Compiler(PGCompiler):
    def bindparam_string(self, name: str, *args: Any, **keywords: Any) -> str:
        """The ORM inserts several objects as `INSERT ... SELECT ... FROM (VALUES ...)`. There the server takes a
        parameter with no cast for text, and a dict or a list could not be encoded for its column.
        """
        placeholder = super().bindparam_string(name, *args, **keywords)
        type_ = keywords.get("bindparam_type")
        is_a_columns_value = self.for_executemany and keywords.get("accumulate_bind_names") is not None
        if type_ is None or "::" in placeholder or not is_a_columns_value:
            return placeholder
        is_sorted = getattr(self.current_executable, "_sort_by_parameter_order", False)
        impl = type_._unwrapped_dialect_impl(self.dialect)
        if not is_sorted or not isinstance(impl, MAY_TAKE_CONTAINERS) or type_._has_bind_expression:
            return placeholder
        cast = self.render_bind_cast(type_, impl, "")  # type: ignore[no-untyped-call]
        return placeholder + cast if IS_BARE_CAST(cast) else placeholder


def _mixed(mixin: type, base: type) -> type:
    return type(f"Pq{base.__name__}", (mixin, base), {"cache_ok": True, "__module__": __name__})


COLSPECS: dict[Any, Any] = {
    **{
        base: _cast(base)
        for base in (
            *(types.String, types.Boolean, types.Integer, types.SmallInteger, types.BigInteger, types.LargeBinary),
            *(types.Date, types.DateTime, types.Time, postgresql.REGCONFIG, postgresql.REGCLASS, postgresql.OID),
        )
    },
    **{base: _mixed(_Number, base) for base in (types.Numeric, types.Float)},
    **{base: _mixed(_OidList, base) for base in (pg_catalog.INT2VECTOR, pg_catalog.OIDVECTOR)},
    types.ARRAY: _Array,
    postgresql.HSTORE: _Hstore,
    types.JSON: _cast(_mixed(_Decoded, postgresql.JSON)),
    postgresql.JSONB: _cast(_mixed(_Decoded, postgresql.JSONB)),
    types.JSON.JSONIntIndexType: _cast(types.JSON.JSONIntIndexType, __visit_name__="json_int_index"),
    types.JSON.JSONStrIndexType: _cast(types.JSON.JSONStrIndexType, __visit_name__="json_str_index"),
    types.JSON.JSONPathType: _JsonPath,
    postgresql.CITEXT: postgresql.CITEXT,
    ranges.AbstractSingleRange: _Range,
    ranges.AbstractMultiRange: _Multirange,
}
