# Python rows as the data of a COPY.

cdef enum:
    COPY_CHUNK = 65536

cdef bytes IN_COPY = escape_table({ord(a): ord(b) for a, b in zip("\\\t\n\r", "\\tnr")})


@cython.final
cdef class CopyEncoder(Encoder):
    """Gathers rows in COPY's text format. Given its column's type, a value is as INSERT would store it."""

    cdef tuple columns, targets
    cdef Py_ssize_t rows

    def __init__(self, columns, targets, Conversions conversions not None, bint in_utc):
        self.columns = tuple(columns)
        self.targets = tuple(targets)
        self.conversions = conversions
        self.in_utc = in_utc

    def fill(self, rows):
        """Encodes rows from the iterator. Returns True as soon as a chunk is ready, or False when the rows end."""
        for row in rows:
            self.add(row)
            if self.out.size >= COPY_CHUNK:
                return True
        return False

    def take(self):
        chunk = PyBytes_FromStringAndSize(self.out.data, self.out.size)
        self.out.size = 0
        return chunk

    cdef int add(self, row) except -1:
        cdef Py_ssize_t start, position = 0, width = len(self.columns)
        cdef int kind
        if not isinstance(row, (tuple, list)) or len(row) != width:
            raise ProgrammingError(f"rows[{self.rows}] must be a list or tuple of {width} values")
        try:
            for position in range(width):
                value = self.adapt(row[position], &kind)
                start = self.out.size
                if kind == NULL_KIND:
                    put(&self.out, "\\N", 2)
                else:
                    if (target := self.targets[position]) is None:
                        self.write_text(value, kind)
                    else:
                        self.write_for(value, kind, <Type?>target)
                    self.escape(start, IN_COPY)
                put_byte(&self.out, c"\t" if position + 1 < width else c"\n")
        except (TypeError, ValueError) as error:
            raise blame(error, f"rows[{self.rows}], column {self.columns[position]!r}") from None
        self.rows += 1
        return 0
