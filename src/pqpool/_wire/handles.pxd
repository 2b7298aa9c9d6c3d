# libpq's opaque types. With only these in `wire.pxd`, no other layer sees its header, or can call it.

cdef extern from *:
    """
    typedef unsigned int Oid;
    typedef struct pg_conn PGconn;
    typedef struct pg_result PGresult;
    """
    ctypedef unsigned int Oid
    ctypedef struct PGconn
    ctypedef struct PGresult
