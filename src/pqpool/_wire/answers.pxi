# The answers that an exchange has received, and how they are read as Python values.

cdef class Answers(Awaited):
    def __cinit__(self):
        self.total_count = -1
        self.probed[<int>FLOAT_DIGITS] = self.probed[<int>TEMP_SCHEMA] = NOT_PROBED
        self.probed[<int>IS_READ_COMMITTED] = self.probed[<int>RECHECKED] = NOT_PROBED

    def __dealloc__(self):
        cdef size_t i
        for i in range(self.earlier.size // sizeof(PGresult*)):
            pq.PQclear((<PGresult**>self.earlier.data)[i])
        pq.PQclear(self.result)
        self.drop_arrived()
        PyMem_RawFree(self.earlier.data)
        PyMem_RawFree(self.arrived.data)

    cdef long long probe(self, Probe asked) noexcept:
        """The value that a probe returned.

        Without an answer it is 0 for TRANSACTION_ID, STAMP and BACKEND, and NOT_PROBED for the others.
        """
        return self.probed[<int>asked]

    cdef void set_probe(self, Probe asked, long long answer) noexcept:
        self.probed[<int>asked] = answer

    cdef int describe(self, Types types, Columns likely) except -1:
        """Sets `columns` to describe the result, and reuses `likely` if that fits."""
        fits = likely is not None and likely.describes(self.result, types)
        self.columns = likely if fits else columns_of(self.result, types)
        return 0

    cdef long long row_count(self) noexcept:
        return self.streamed + pq.PQntuples(self.result)

    cdef Py_ssize_t result_size(self) noexcept:
        return python_size(self.result)

    cdef bint looks_like_container(self, int column) noexcept:
        """Whether the column's first value looks like an array, a range or a record.

        If it does not, the column is read as text whatever its type is, so the type need not be looked up.
        """
        cdef const char* text
        cdef int row
        for row in range(pq.PQntuples(self.result)):
            if not pq.PQgetisnull(self.result, row, column):
                text = pq.PQgetvalue(self.result, row, column)
                return text[0] in b'{(["\0' or strcmp(text, "empty") == 0
        return False

    cdef int check_readable(self, PGresult* result) except -1:
        cdef int row, column
        if not pq.PQnfields(result):
            return 0
        if pq.PQfformat(result, 0):
            if not self.columns.all_binary:
                raise DataError("the types of the columns changed while the statement was being started")
        elif self.columns.has_floats and NOT_PROBED < self.probe(FLOAT_DIGITS) < 1:
            raise DataError("floats cannot be read exactly while extra_float_digits is below 1")
        if not self.utf8:
            for column in range(pq.PQnfields(result)):
                check_ascii(self.columns.raw_names[column].isascii())
                for row in range(pq.PQntuples(result)):
                    check_ascii(pq.PQgetvalue(result, row, column)[:pq.PQgetlength(result, row, column)].isascii())
        return 0

    cdef int gather(self, PGresult* result) except -1:
        """Takes ownership of the result of one run of a batch, and merges its rows into `result`.

        The rows are copied, because a PGresult takes 3 kB however small it is.
        """
        cdef int row, column, count = pq.PQntuples(self.result)
        if count and pq.PQntuples(result) and not are_alike(self.result, result):
            put(&self.earlier, <const char*>&self.result, sizeof(PGresult*))
            self.result, count = NULL, 0
        if not count:
            result, self.result = self.result, result
        try:
            for row in range(pq.PQntuples(result)):
                for column in range(pq.PQnfields(result)):
                    length = -1 if pq.PQgetisnull(result, row, column) else pq.PQgetlength(result, row, column)
                    value = <char*>pq.PQgetvalue(result, row, column)
                    if not pq.PQsetvalue(self.result, count + row, column, value, length):
                        raise MemoryError
        finally:
            pq.PQclear(result)
        return 0

    cdef int add_rows(self, PGresult* result, list rows, into) except -1:
        if not self.columns.describes(result, self.columns.types):
            self.columns = columns_of(result, self.columns.types)
        self.check_readable(result)
        return self.columns.read_rows(result, pq.PQntuples(result), rows, into)

    cdef object read(self, Want want, into):
        cdef int count = pq.PQntuples(self.result)
        cdef Result result
        if count:
            self.check_readable(self.result)
        if want == FIRST_VALUE:
            return self.columns.first_value(self.result) if count and self.columns.names else None
        if want == FIRST_ROW:
            rows = []
            self.columns.read_rows(self.result, min(count, 1), rows, into)
            return rows[0] if rows else None

        cdef PGresult** earlier = <PGresult**>self.earlier.data
        cdef size_t i, others = self.earlier.size // sizeof(PGresult*)
        if want == EACH_RESULT:
            return [self.result_of(earlier[i] if i < others else self.result, into) for i in range(others + 1)]
        result = self.result_of(earlier[0] if others else self.result, into)
        for i in range(1, others + 1):
            self.add_rows(earlier[i] if i < others else self.result, <list>result, into)
        if self.total_count >= 0:
            result.rowcount = self.total_count
            result.tag = f"{result.tag.rpartition(' ')[0]} {self.total_count}"
        return result

    cdef Result result_of(self, PGresult* answer, into):
        cdef Result result = Result.__new__(Result)
        cdef const char* digits = pq.PQcmdTuples(answer)
        if self.earlier.size:
            self.add_rows(answer, <list>result, into)
        else:
            self.columns.read_rows(answer, pq.PQntuples(answer), <list>result, into)
        result.columns, result.type_oids, result._sizes = self.columns.names, self.columns.oids, self.columns.sizes
        result.tag = readable(pq.PQcmdStatus(answer)) or ""
        result.rowcount = atoll(digits) if digits[0] else -1
        return result

    cdef Py_ssize_t take_rows(self, bint utf8, list rows) except -1:
        """Appends the rows that have arrived to `rows`, and returns about how many bytes of memory they take."""
        cdef PGresult* result
        cdef Py_ssize_t size = 0
        cdef size_t i
        self.utf8 = utf8
        for i in range(self.arrived.size // sizeof(PGresult*)):
            result = (<PGresult**>self.arrived.data)[i]
            if i == 0 and not self.columns.describes(result, self.columns.types):
                self.columns = columns_of(result, self.columns.types)
            self.check_readable(result)
            self.columns.read_rows(result, pq.PQntuples(result), rows, None)
            size += python_size(result)
        self.drop_arrived()
        return size

    cdef bytes take_bytes(self):
        data = PyBytes_FromStringAndSize(self.arrived.data, self.arrived.size)
        self.drop_arrived()
        return data

    cdef void drop_arrived(self) noexcept:
        cdef size_t i
        if self.mode == ROW_BY_ROW:
            for i in range(self.arrived.size // sizeof(PGresult*)):
                pq.PQclear((<PGresult**>self.arrived.data)[i])
        self.arrived.size = 0


cdef bint are_alike(PGresult* first, PGresult* second) noexcept:
    cdef int i
    for i in range(pq.PQnfields(first)):
        if pq.PQftype(first, i) != pq.PQftype(second, i) or pq.PQfformat(first, i) != pq.PQfformat(second, i):
            return False
    return pq.PQnfields(first) == pq.PQnfields(second)


cdef Py_ssize_t python_size(PGresult* result) noexcept:
    cdef int row
    cdef Py_ssize_t size = 0
    for row in range(pq.PQntuples(result)):
        size += 64 + 32 * pq.PQnfields(result) + size_of_row(result, row)
    return size


cdef int check_ascii(bint is_ascii) except -1:
    if not is_ascii:
        raise DataError("client_encoding was changed from UTF8, so only ASCII text can be sent or read")
    return 0
