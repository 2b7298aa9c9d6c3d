"""How SQLAlchemy's types differ with pqpool as the driver."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql import pg_catalog, ranges
from sqlalchemy.dialects.postgresql.json import JSONPathType
from sqlalchemy.engine import processors

import pqpool
from pqpool.driver import decode_text

Processor = Callable[[Any], Any]

TEXT_ARRAY = 1009
FLOAT_OIDS = (700, 701, 1021, 1022)
RANGE_OF_MULTIRANGE = {4451: 3904, 4532: 3906, 4533: 3908, 4534: 3910, 4535: 3912, 4536: 3926}


def _unless_none(convert: Processor) -> Processor:
    return lambda value: None if value is None else convert(value)


def _cast(base: type, **more: str) -> type:
    """A str or None has no type of its own. With a cast it has, so its statement can stay prepared."""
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

    def result_processor(self, dialect: Any, coltype: Any) -> Processor:
        """An array of a type that pqpool does not know arrives as text, which would be taken for a list of letters."""
        process = super().result_processor(dialect, coltype)
        assert process is not None
        return lambda value: process(decode_text(TEXT_ARRAY, value) if type(value) is str else value)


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
    """pqpool leaves a multirange as text: its ranges between braces. Their bounds are numbers or times."""

    def bind_processor(self, dialect: Any) -> Processor:
        def write(value: Any) -> Any:
            if isinstance(value, str):
                return value
            return "{" + ",".join("empty" if part.empty else str(part) for part in value) + "}"

        return _unless_none(write)

    def result_processor(self, dialect: Any, coltype: Any) -> Processor:
        def read(text: str) -> Any:
            parts = re.findall(r"[\[(][^\])]*[\])]", text)
            oid = RANGE_OF_MULTIRANGE[coltype]
            return ranges.MultiRange(_from_driver(decode_text(oid, part)) for part in parts)

        return _unless_none(read if coltype in RANGE_OF_MULTIRANGE else str)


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
    types.JSON: _cast(_mixed(_Decoded, postgresql.JSON)),
    postgresql.JSONB: _cast(_mixed(_Decoded, postgresql.JSONB)),
    types.JSON.JSONIntIndexType: _cast(types.JSON.JSONIntIndexType, __visit_name__="json_int_index"),
    types.JSON.JSONStrIndexType: _cast(types.JSON.JSONStrIndexType, __visit_name__="json_str_index"),
    types.JSON.JSONPathType: _JsonPath,
    postgresql.CITEXT: postgresql.CITEXT,
    ranges.AbstractSingleRange: _Range,
    ranges.AbstractMultiRange: _Multirange,
}
