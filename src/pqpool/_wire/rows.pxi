# The columns of a result, and the result itself.

cdef Py_ssize_t MOST_BUILDERS = 4


cdef inline object value_of(PGresult* result, int row, Field* field):
    cdef int length = pq.PQgetlength(result, row, field.column)
    if length == 0 and pq.PQgetisnull(result, row, field.column):
        return None
    return field.decode(<Type>field.type, pq.PQgetvalue(result, row, field.column), length)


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
            if pq.PQfmod(result, i) != <int>(<tuple>self.sizes[i])[0]:
                return False
        return True

    cdef Field field(self, PGresult* result, int column) noexcept:
        cdef Type decoder = <Type>self.decoders[column]
        cdef Field field
        field.column, field.type = column, <void*>decoder
        field.decode = decoder.binary if pq.PQfformat(result, 0) else decoder.text
        return field

    cdef object first_value(self, PGresult* result):
        cdef Field field = self.field(result, 0)
        try:
            return value_of(result, 0, &field)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise self.unreadable(0, error) from error

    cdef int read_rows(self, PGresult* result, int count, list rows, into) except -1:
        """Appends a Row for each of the first `count` rows; or what `into` builds, with no Row in between."""
        cdef Builder builder = None if into is None else self.builder_for(into)
        cdef int row, i = 0, width = len(self.decoders if builder is None else builder.columns)
        cdef list values = None if builder is None else [None] * width
        cdef bytes room = PyBytes_FromStringAndSize(NULL, width * sizeof(Field))
        cdef Field* fields = <Field*><char*>room
        for i in range(width):
            fields[i] = self.field(result, i if builder is None else <int>builder.columns[i])
        for row in range(count):
            try:
                if builder is None:
                    made = row_new(ROW, self, width)
                    for i in range(width):
                        row_set(made, i, value_of(result, row, &fields[i]))
                else:
                    for i in range(width):
                        values[i] = value_of(result, row, &fields[i])
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise self.unreadable(fields[i].column, error) from error
            rows.append(made if builder is None else builder.build(values))
        return 0

    cdef object unreadable(self, int column, cause):
        error = DataError(f"a value in column {self.names[column]!r} cannot be read: {cause}")
        error.column_name = self.names[column]
        return error

    cdef Builder builder_for(self, into):
        cdef Builder builder = self.builders.get(into) if isinstance(into, type) else None
        if builder is None:
            builder = Builder(into, self.names)
            # Only classes are cached: a function may have been made for one call, and hold that caller's data.
            if isinstance(into, type) and len(self.builders) < MOST_BUILDERS:
                self.builders[into] = builder
        return builder

    cdef list convert(self, list rows, into):
        cdef Builder builder = self.builder_for(into)
        return [builder.build([row[column] for column in builder.columns]) for row in rows]


@cython.final
cdef class Builder:
    """Builds the object that `into` asks for from the values of one row."""

    def __cinit__(self, into, tuple names):
        self.into = into
        self.columns, self.keywords, self.is_plain_tuple = fit(into, names)
        self.is_bare_tuple = self.is_plain_tuple and not hasattr(into, "_fields")
        if into is dict:
            self.blank = dict.fromkeys(names)

    cdef object build(self, list values):
        cdef Py_ssize_t i
        cdef dict made
        if self.blank is not None:
            made = self.blank.copy()
            for i in range(len(values)):
                made[self.keywords[i]] = values[i]
            return made
        if self.is_plain_tuple:
            return tuple(values) if self.is_bare_tuple else tuple_of_type(self.into, values)
        return call_with_items(self.into, values, self.keywords)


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
    columns.builders = {}
    columns.raw_names = [<bytes>pq.PQfname(result, i) for i in range(width)]
    columns.set_names(tuple([sys.intern(readable(name)) for name in columns.raw_names]))
    columns.oids = tuple([pq.PQftype(result, i) for i in range(width)])
    columns.sizes = tuple([(pq.PQfmod(result, i), pq.PQfsize(result, i)) for i in range(width)])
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
    result.columns = result.type_oids = result._sizes = ()
    result.tag = ""
    return result


# Pickles must open in every later version, so they name one module, wherever this code is.
(<PyTypeObject*>Result).tp_name = "pqpool._core.Result"
