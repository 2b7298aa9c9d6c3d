@cython.final
cdef class BorrowSettings:
    cdef bytes sql, local_sql  # `local_sql` is None unless every setting can be local to a transaction
    cdef Params params
    cdef dict by_name
    cdef tuple outline  # the names, with the values of all but custom settings, on which no guard depends
    cdef str search_path  # its value, if it is among the settings
    cdef bint shape_plans
