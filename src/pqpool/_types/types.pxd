cimport cython

from pqpool._buffer cimport Buffer

cdef extern from "_types/row.h":
    object row_new(object row_type, object names, Py_ssize_t width)
    void row_set(object row, Py_ssize_t index, object value)

cdef enum Family:
    OTHER, STRING, INTEGER, REAL, JSON_TYPE, BYTEA, ARRAY_TYPE, RANGE_TYPE, MULTIRANGE, COMPOSITE, HSTORE

ctypedef object (*Decode)(Type, const char*, Py_ssize_t)

cdef object ROW


cdef class RowNames:
    cdef tuple names
    cdef dict positions  # -1 for a name that stands twice
    cdef dict attributes  # the same, without the names that a Row needs for its own methods

    cdef int set_names(self, tuple names) except -1


@cython.final
cdef class Type:
    cdef readonly unsigned int oid
    cdef unsigned int base  # the OID of a domain's base type; else the same as `oid`
    cdef Family family
    cdef Decode text
    cdef Decode binary  # NULL where only the text form is read
    cdef object function
    cdef Type element  # of an array, a range or a multirange
    cdef char delimiter  # between the elements of an array of this
    cdef RowNames names  # of a composite's fields
    cdef tuple fields
    cdef bint has_floats
    cdef readonly bint can_change  # it holds a composite, whose fields a migration can alter


@cython.final
cdef class Types:
    cdef dict known
    cdef Types parent
    cdef bint reads_rest_as_text

    cpdef Type get(self, unsigned int oid)
    cdef Type find(self, unsigned int oid)
    cdef Type build(self, unsigned int oid, dict descriptions)


@cython.final
cdef class Conversions:
    cdef tuple codecs
    cdef object dump_json


cdef struct Param:
    Py_ssize_t offset
    int length  # -1 is NULL
    int format
    unsigned int oid  # 0 is left for the server to infer


cdef class Encoder:
    cdef Buffer out
    cdef Buffer scratch
    cdef Conversions conversions
    cdef int depth
    cdef bint ascii  # whether all text so far reads the same in every client encoding
    cdef bint in_utc  # whether the session's time zone is known to be UTC

    cdef object adapt(self, value, int* kind)
    cdef int write_text(self, value, int kind) except -1
    cdef int write_for(self, value, int kind, Type target) except -1
    cdef int write_binary(self, value, int kind) except -1
    cdef int escape(self, Py_ssize_t start, const char* escapes) except -1


@cython.final
cdef class Params(Encoder):
    cdef Buffer index  # a Param for each value, row after row
    cdef int width
    cdef Py_ssize_t rows
    cdef bint may_retype  # the server may know a better type for a number or a boolean among them
    cdef tuple names  # of the placeholders, if they have any
    cdef str misfit  # says which container is not what its place in the SQL wants

    cdef void start(self, Conversions conversions, bint ascii) noexcept
    cdef str placeholder(self, Py_ssize_t position)
    cdef bint add_row(self, row, tuple targets) except -1
    cdef bint add(self, value, Type target, int position, bint has_targets) except -1
    cdef unsigned int add_container(self, value, int kind, Type target, int position, int* format) except? 0
    cdef int refuse_as_text(self, value, int position, bint is_cast, bint is_stored) except -1
    cdef bytes kinds_of(self, rows)
    cdef list encode_for_types(self, rows)
    cdef list encode_as_literals(self, row)
    cdef int declare(self, list types, bint ascii) except -1


cdef Types BUILT_IN
cdef Conversions NO_CONVERSIONS
cdef bint needs_target(int kind) noexcept
cdef bint may_be_retyped(int kind) noexcept
cdef bint is_bytes(int kind) noexcept
cdef bint is_float(int kind) noexcept
cdef bint is_list(int kind) noexcept
cdef bint suits(int kind, Type target) noexcept
cdef object snapshot(value)
