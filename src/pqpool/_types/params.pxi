# The parameters of one statement, for one run or many, encoded before anything is sent.

cdef enum:
    MAX_ROW_BYTES = 0x3F000000  # the server takes a message of just under 1 GB


@cython.final
cdef class Params(Encoder):
    def __dealloc__(self):
        PyMem_RawFree(self.index.data)

    cdef void start(self, tuple codecs, bint ascii) noexcept:
        """`ascii` says whether the statement's own text is."""
        self.codecs = codecs
        self.ascii = ascii
        self.rows = self.out.size = self.index.size = 0

    cdef int add_row(self, row) except -1:
        cdef Py_ssize_t position = 0, start = self.out.size
        if self.rows and len(row) != self.width:
            raise ProgrammingError(f"it has {len(row)} parameter(s), but the first row has {self.width}")
        self.width = len(row)
        try:
            for position in range(self.width):
                self.add(row[position])
                if self.out.size - start > MAX_ROW_BYTES:
                    raise ValueError("a statement's parameters must together stay under 1 GB")
        except (TypeError, ValueError) as error:
            raise blame(error, f"parameter ${position + 1}") from None
        self.rows += 1
        return 0

    cdef int add(self, value) except -1:
        cdef int kind
        cdef Param param
        value = self.adapt(value, &kind)
        param.offset = self.out.size
        param.oid = OIDS[kind]
        param.format = kind <= UUID_KIND
        param.length = -1
        if kind != NULL_KIND:
            if param.format:
                self.write_binary(value, kind)
            elif kind == ARRAY:
                param.oid = ARRAY_OIDS[put_array(self, value)]
            else:
                self.write_text(value, kind)
            param.length = self.out.size - param.offset
            put_byte(&self.out, 0)  # libpq measures a text value by its end
        return put(&self.index, <const char*>&param, sizeof(Param))
