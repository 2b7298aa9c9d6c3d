# The kinds of Python value that can be sent, and each one's own type.

cdef enum Kind:
    # Those up to UUID_KIND are sent in binary as parameters.
    BOOL, INT4, INT8, FLOAT, BYTES, DATE, NAIVE, AWARE, UUID_KIND
    NUMERIC, TIME, TIMETZ, INTERVAL, JSON, INET, CIDR
    UNTYPED, RANGE, NULL_KIND
    ARRAY, MAPPING, RECORD  # the containers; the last is a dataclass
    # The rest mark only an array's elements. These are for values that a float8, a smallint or a real cannot hold.
    LONG_INTEGER, PAST_INT2, PAST_FLOAT4
    NOT_A_NUMBER  # an element is NaN

cdef unsigned int[22] OIDS = [
    16, 23, 20, 701, 17, 1082, 1114, 1184, 2950, 1700, 1083, 1266, 1186, 3802, 869, 650, 0, 0, 0, 0, 3802, 3802,
]
cdef unsigned int[22] ARRAY_OIDS = [
    1000, 1007, 1016, 1022, 1001, 1182, 1115, 1185, 2951, 1231, 1183, 1270, 1187, 3807, 1041, 651,
    1009, 1009, 1009, 1009, 3807, 3807,
]

cdef dict TYPE_NAMES = {
    16: "bool", 23: "int4", 20: "int8", 701: "float8", 17: "bytea", 1082: "date", 1114: "timestamp",
    1184: "timestamptz", 2950: "uuid", 1700: "numeric", 1083: "time", 1266: "timetz", 1186: "interval", 3802: "jsonb",
    869: "inet", 650: "cidr",
}

cdef enum:
    BOOL_OID = 16
    BYTEA_OID = 17
    INT8_OID = 20
    INT2_OID = 21
    INT4_OID = 23
    TEXT_OID = 25
    FLOAT4_OID = 700
    FLOAT8_OID = 701
    VARCHAR_OID = 1043
    DATE_OID = 1082
    TIME_OID = 1083
    TIMESTAMP_OID = 1114
    TIMETZ_OID = 1266
    UUID_OID = 2950


cdef bint needs_target(int kind) noexcept:
    """Whether what such a value means depends on the type that the SQL wants."""
    return kind == FLOAT or kind == BYTES or kind >= ARRAY


cdef bint may_be_retyped(int kind) noexcept:
    """Whether another type may do, where the server refuses such a value's own."""
    return kind <= INT8 or kind == NUMERIC


cdef bint is_bytes(int kind) noexcept:
    return kind == BYTES


cdef bint is_float(int kind) noexcept:
    return kind == FLOAT


cdef bint is_list(int kind) noexcept:
    return kind == ARRAY


cdef bint suits(int kind, Type target) noexcept:
    """Whether a number or a boolean keeps its meaning as that type."""
    if target.family == JSON_TYPE:
        return kind <= FLOAT or kind == NUMERIC
    if kind == INT4 or kind == INT8:
        return target.family == INTEGER or target.family == REAL
    return kind == FLOAT and target.family == REAL


cdef str NAN_IS_NO_TEXT = "it is NaN, as an empty cell of a DataFrame is, where text is wanted; send None for NULL"


cdef inline bint is_nan(value, int kind) except -1:
    return kind == FLOAT and isnan(<double>value)


cdef str described(int kind):
    return "bytes" if kind == BYTES else "a list" if kind == ARRAY else "a dict" if kind == MAPPING else "a dataclass"


cdef str mend_for(int kind, str placeholder):
    if kind == ARRAY:
        return f"to test membership write = any({placeholder}), or <> all({placeholder}) for its opposite"
    return "decode it to a str" if kind == BYTES else f"to send it as JSON text write {placeholder}::text"
