# The kinds of Python value that can be sent, and the type that each is sent as.


cdef enum Kind:
    # Those up to UUID_KIND are sent in binary as parameters.
    BOOL, INT4, INT8, FLOAT, BYTES, DATE, NAIVE, AWARE, UUID_KIND
    NUMERIC, TIME, TIMETZ, INTERVAL, JSON, INET, CIDR
    UNTYPED, RANGE, ARRAY, NULL_KIND
    LONG_INTEGER  # only among an array's kinds: an INT8 with more digits than a float has


cdef unsigned int[20] OIDS = [
    16, 23, 20, 701, 17, 1082, 1114, 1184, 2950, 1700, 1083, 1266, 1186, 3802, 869, 650, 0, 0, 0, 0,
]


cdef unsigned int[20] ARRAY_OIDS = [
    1000, 1007, 1016, 1022, 1001, 1182, 1115, 1185, 2951, 1231, 1183, 1270, 1187, 3807, 1041, 651, 0, 0, 0, 0,
]
