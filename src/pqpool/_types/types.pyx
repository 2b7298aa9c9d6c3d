# cython: cdivision=True
"""Converts values to and from bytes. This module knows no connection, and trusts no byte that it is given."""

cimport cython
from cpython cimport datetime as dt
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_RawFree
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport fabs, isfinite, isnan
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

from pqpool._buffer cimport Buffer, extend, put, put_big_endian, put_byte, store_big_endian

import copy
import dataclasses
import ipaddress
import json
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal as _Decimal
from enum import Enum
from uuid import UUID as _UUID
from uuid import SafeUUID

from pqpool._exceptions import ProgrammingError
from pqpool._quoting import quote_literal
from pqpool._values import Interval, Json, Range, whole_days
from pqpool.errors import CharacterNotInRepertoire, DataException

cdef extern from "_python.h":
    object new_with_slots(object cls, object slot_a, object a, object slot_b, object b)
    object long_from_16_bytes(const unsigned char* data)
    int long_to_16_bytes(object value, unsigned char* data) except -1
    bint PyUnicode_IS_ASCII(object text)

dt.import_datetime()

cdef object Decimal = _Decimal
cdef object UUID = _UUID

include "reader.pxi"
include "kinds.pxi"
include "numbers.pxi"
include "strings.pxi"
include "rows.pxi"
include "uuids.pxi"
include "json.pxi"
include "calendar.pxi"
include "times.pxi"
include "intervals.pxi"
include "quoting.pxi"
include "arrays.pxi"
include "ranges.pxi"
include "records.pxi"
include "registry.pxi"
include "adapting.pxi"
include "encoder.pxi"
include "params.pxi"
include "copy_rows.pxi"
