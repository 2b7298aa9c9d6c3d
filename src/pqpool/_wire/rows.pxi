# The columns of a result, and the result itself.


@cython.final
cdef class Columns(RowNames):
    """The names and decoders of a result's columns, shared by its rows and by later results like it."""

    cdef bint may_have_floats(self) noexcept:
        return self.has_floats or self.has_unknown

    cdef bint describes(self, PGresult* result, Types types) except -1:
        cdef int i
        if types is not self.types or pq.PQnfields(result) != len(self.oids):
            return False
        for i in range(len(self.oids)):
            if pq.PQftype(result, i) != <Oid>self.oids[i] or strcmp(pq.PQfname(result, i), self.raw_names[i]):
                return False
        return True

    cdef object value(self, PGresult* result, int row, int column, bint binary):
        cdef Type decoder = <Type>self.decoders[column]
        cdef Decode decode = decoder.binary if binary else decoder.text
        cdef int length = pq.PQgetlength(result, row, column)
        if length == 0 and pq.PQgetisnull(result, row, column):
            return None
        return decode(decoder, pq.PQgetvalue(result, row, column), length)

    cdef object first_value(self, PGresult* result):
        try:
            return self.value(result, 0, 0, pq.PQfformat(result, 0))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise self.unreadable(0, error) from error

    cdef int read_rows(self, PGresult* result, int count, list rows) except -1:
        cdef int row, column = 0, width = len(self.decoders)
        cdef bint binary = width and pq.PQfformat(result, 0)
        try:
            for row in range(count):
                made = row_new(ROW, self, width)
                for column in range(width):
                    row_set(made, column, self.value(result, row, column, binary))
                rows.append(made)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise self.unreadable(column, error) from error
        return 0

    cdef object unreadable(self, int column, cause):
        error = DataError(f"a value in column {self.names[column]!r} cannot be read: {cause}")
        error.column_name = self.names[column]
        return error

    cdef list convert(self, list rows, into):
        if len(self.positions) < len(self.names):
            twice = next(name for name, position in self.positions.items() if position < 0)
            raise ProgrammingError(f"into= needs distinct column names, but {twice!r} stands more than once")
        if into is dict:
            return [dict(zip(self.names, row)) for row in rows]
        return [into(**dict(zip(self.names, row))) for row in rows]


cdef Py_ssize_t size_of_row(PGresult* result, int row) noexcept:
    cdef Py_ssize_t size = 0
    cdef int column
    for column in range(pq.PQnfields(result)):
        size += pq.PQgetlength(result, row, column)
    return size


cdef Columns columns_of(PGresult* result, Types types):
    cdef Columns columns = Columns.__new__(Columns)
    cdef Type decoder
    cdef int width = pq.PQnfields(result)
    columns.types = types
    columns.raw_names = [<bytes>pq.PQfname(result, i) for i in range(width)]
    columns.set_names(tuple([sys.intern(readable(name)) for name in columns.raw_names]))
    columns.oids = tuple([pq.PQftype(result, i) for i in range(width)])
    columns.decoders = [types.find(oid) for oid in columns.oids]
    columns.all_binary = True
    for decoder in columns.decoders:
        columns.has_floats |= decoder.has_floats
        columns.all_binary &= decoder.binary != NULL
        columns.has_unknown |= decoder.oid == 0
    return columns


cdef class Result(list):
    """The rows of a statement, as a list.

    `columns` holds their names and `type_oids` their types. `tag` is the server's summary, such as
    "UPDATE 3", and `rowcount` the number in it, or -1 if it has none.
    """

    def __reduce__(self):
        return Result, (), (self.columns, self.type_oids, self.tag, self.rowcount), iter(self)

    def __setstate__(self, state):
        self.columns, self.type_oids, self.tag, self.rowcount = state

    def __repr__(self):
        return f"<Result {self.tag!r} {list.__repr__(self)}>"


cdef Result no_rows():
    cdef Result result = Result.__new__(Result)
    result.columns = result.type_oids = ()
    result.tag = ""
    return result


# Pickles must open in every later version, so they name one module, wherever this code is.
(<PyTypeObject*>Result).tp_name = "pqpool._core.Result"
