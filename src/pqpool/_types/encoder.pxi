# The encoder finds each value's kind, and calls the writer for that kind. No form that it writes depends on a session
# setting.

cdef str NO_NUL = "text cannot hold a NUL character"


cdef object blame(error, str where):
    """The error to raise for a value that cannot be sent. Callers go by its SQLSTATE, as they do for the server's."""
    if isinstance(error, UnicodeError):
        return CharacterNotInRepertoire(f"{where}: the text holds a lone surrogate, which UTF-8 cannot carry")
    if error.args == (NO_NUL,):
        return CharacterNotInRepertoire(f"{where}: {error}")
    return (ProgrammingError if isinstance(error, TypeError) else DataException)(f"{where}: {error}")


@cython.final
cdef class Conversions:
    """What the options say about writing values."""

    def __cinit__(self, codecs=(), dump_json=None):
        self.codecs = tuple([codec for codec in codecs if codec.encode is not None])
        self.dump_json = dump_json


NO_CONVERSIONS = Conversions()


cdef class Encoder:
    def __dealloc__(self):
        PyMem_RawFree(self.out.data)
        PyMem_RawFree(self.scratch.data)

    cdef object adapt(self, value, int* kind):
        """Finds the value's kind, and returns what to write for it."""
        if value is None:
            kind[0] = NULL_KIND
            return None
        if self.conversions.codecs:
            for codec in self.conversions.codecs:
                if isinstance(value, codec.python_type):
                    kind[0] = UNTYPED
                    text = codec.encode(value)
                    if not isinstance(text, str):
                        raise TypeError(f"its codec gave {type(text).__name__}, not str")
                    return text
        if type(value) is str:
            kind[0] = UNTYPED
        elif type(value) is int:
            kind[0] = integer_kind(value)
        elif value is True or value is False:
            kind[0] = BOOL
        elif type(value) is float:
            kind[0] = FLOAT
        elif dt.PyDateTime_CheckExact(value):
            kind[0] = datetime_kind(value)
        elif type(value) is UUID:
            kind[0] = UUID_KIND
        elif type(value) is Decimal:
            kind[0] = NUMERIC
        elif dt.PyDate_CheckExact(value):
            kind[0] = DATE
        elif type(value) not in (bytes, list, dict) and isinstance(value, Enum):
            return self.adapt(value.value, kind)
        elif isinstance(value, bytes):
            kind[0] = BYTES
        elif isinstance(value, (list, tuple)):
            kind[0] = ARRAY
        elif isinstance(value, dict):
            kind[0] = MAPPING
        else:
            return adapt_rare(self, value, kind)
        return value

    cdef int write_text(self, value, int kind) except -1:
        if kind == UNTYPED:
            return put_str(self, <str>value)
        if kind == INT4 or kind == INT8:
            return put_number(&self.out, value)
        if kind == BOOL:
            return put(&self.out, "true", 4) if value else put(&self.out, "false", 5)
        if kind == FLOAT:
            return put_float(&self.out, value)
        if kind == DATE or kind == NAIVE or kind == AWARE:
            return put_moment(&self.out, value, kind)
        if kind == ARRAY:
            return element_kind(put_array(self, value, None, c","))
        if kind == RANGE:
            return put_range(self, value)
        if kind == JSON or kind > ARRAY:
            return put_json(self, value)
        return put_str(
            self,
            "\\x" + value.hex() if kind == BYTES else
            interval_text(value) if kind == INTERVAL else
            str(Decimal(value)) if kind == NUMERIC else
            time.isoformat(value) if kind == TIME or kind == TIMETZ else
            UUID.__str__(value) if kind == UUID_KIND else
            str(value)
        )

    cdef int write_for(self, value, int kind, Type target) except -1:
        """Writes text that gives what assigning the value to the target type would. Raises if there is no such text."""
        cdef Family family = target.family
        if kind == UNTYPED:
            return put_str(self, <str>value)
        if family == JSON_TYPE:
            return put_str(self, str(Decimal(value))) if kind == NUMERIC else put_json(self, value)
        if kind >= ARRAY:
            if family == COMPOSITE:
                return put_record(self, value, kind, target)
            if kind == ARRAY and family == ARRAY_TYPE:
                return put_array(self, value, target.element, target.element.delimiter)
            if kind == ARRAY and family == MULTIRANGE:
                return put_multirange(self, value)
            if kind == MAPPING and family == HSTORE:
                return put_hstore(self, value)
            raise TypeError(f"{described(kind)} does not fit its type")
        if family == STRING and kind in (BYTES, NAIVE, AWARE, TIME, TIMETZ, INTERVAL, INET, JSON):
            name = "Json" if kind == JSON else type(value).__name__
            raise TypeError(f"its type is text, which a {name} is not; convert it to a str")
        if family == STRING and is_nan(value, kind):
            raise ValueError(NAN_IS_NO_TEXT)
        if target.base == BYTEA_OID and kind != BYTES:
            raise TypeError(f"its type is bytea, which a {type(value).__name__} is not; convert it to bytes")
        if (kind == FLOAT or kind == NUMERIC) and (family == STRING or family == INTEGER):
            return put_str(self, assigned_number(value, kind, family))
        if kind == AWARE and not self.in_utc and target.base in (TIMESTAMP_OID, DATE_OID, TIME_OID, TIMETZ_OID):
            raise ValueError("its type has no time zone; make the datetime a naive one, in the zone that you want")
        return self.write_text(value, kind)

    cdef int write_binary(self, value, int kind) except -1:
        if kind == INT4 or kind == INT8:
            return put_big_endian(&self.out, <int64_t>value, 4 if kind == INT4 else 8)
        if kind == BOOL:
            return put_byte(&self.out, value is True)
        if kind == FLOAT:
            return put_binary_float(&self.out, value)
        if kind == BYTES:
            return put(&self.out, PyBytes_AS_STRING(value), len(<bytes>value))
        if kind == UUID_KIND:
            return put_binary_uuid(&self.out, value)
        return put_binary_moment(&self.out, value, kind)

    cdef int escape(self, Py_ssize_t start, const char* escapes) except -1:
        """From `start` on, replaces each byte that has an entry in `escapes` with a backslash and that entry."""
        cdef Py_ssize_t i
        cdef unsigned char byte
        while start < self.out.size and not escapes[<unsigned char>self.out.data[start]]:
            start += 1
        if start == self.out.size:
            return 0
        self.scratch.size = 0
        put(&self.scratch, self.out.data + start, self.out.size - start)
        self.out.size = start
        for i in range(self.scratch.size):
            byte = self.scratch.data[i]
            if escapes[byte]:
                put_byte(&self.out, c"\\")
            put_byte(&self.out, escapes[byte] or byte)
        return 0
