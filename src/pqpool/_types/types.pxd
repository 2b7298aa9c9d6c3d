from pqpool._buffer cimport Buffer

ctypedef object (*Decode)(Decoder, const char*, Py_ssize_t)


cdef class Decoder:
    cdef Decode text
    cdef Decode binary  # NULL where only the text form is read
    cdef Decoder element
    cdef object function
    cdef bint has_floats


cdef class Types:
    cdef dict decoders
    cdef Decoder find(self, unsigned int oid)


cdef struct Param:
    Py_ssize_t offset
    int length  # -1 is NULL
    int format
    unsigned int oid  # 0 is left for the server to infer


cdef class Encoder:
    cdef Buffer out
    cdef Buffer scratch
    cdef tuple codecs
    cdef int depth
    cdef bint ascii  # whether all text so far reads the same in every client encoding
    cdef object adapt(self, value, int* kind)
    cdef int write_text(self, value, int kind) except -1
    cdef int write_binary(self, value, int kind) except -1
    cdef int escape(self, Py_ssize_t start, const char* escapes) except -1


cdef class Params(Encoder):
    cdef Buffer index  # a Param for each value, row after row
    cdef int width
    cdef Py_ssize_t rows
    cdef void start(self, tuple codecs, bint ascii) noexcept
    cdef int add_row(self, row) except -1
    cdef int add(self, value) except -1
