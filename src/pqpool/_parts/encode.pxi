# Python values to the server's input forms. No form written here depends on a session setting.

cdef enum Kind:
    # Those up to UUID_KIND are sent in binary as parameters.
    BOOL, INT4, INT8, FLOAT, BYTES, DATE, NAIVE, AWARE, UUID_KIND
    NUMERIC, TIME, TIMETZ, INTERVAL, JSON, INET, CIDR
    UNTYPED, RANGE, ARRAY, NULL_KIND
    LONG_INTEGER  # only among an array's kinds: an INT8 with more digits than a float has

cdef enum:
    MAX_JSON_DEPTH = 256

cdef unsigned int[20] OIDS = [
    16, 23, 20, 701, 17, 1082, 1114, 1184, 2950, 1700, 1083, 1266, 1186, 3802, 869, 650, 0, 0, 0, 0,
]
cdef unsigned int[20] ARRAY_OIDS = [
    1000, 1007, 1016, 1022, 1001, 1182, 1115, 1185, 2951, 1231, 1183, 1270, 1187, 3807, 1041, 651, 0, 0, 0, 0,
]
cdef object dump_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


cdef inline int integer_kind(value) except -1:
    cdef int overflow
    cdef int64_t small = PyLong_AsLongLongAndOverflow(value, &overflow)
    return NUMERIC if overflow else INT4 if INT32_MIN <= small <= INT32_MAX else INT8


cdef inline int datetime_kind(value) except -1:
    zone = dt.datetime_tzinfo(value)
    return AWARE if zone is UTC or (zone is not None and value.utcoffset() is not None) else NAIVE


cdef int element_kind(int seen) except -1:
    """The element type of an array that holds the kinds whose bits are set: one that alters none of them."""
    cdef int kind, typed = seen & ~(1 << NULL_KIND | 1 << UNTYPED | 1 << LONG_INTEGER)
    if typed & (typed - 1) == 0:
        kind = (<object>typed).bit_length() - 1 if typed else NULL_KIND
    elif typed == 1 << INET | 1 << CIDR:
        kind = INET
    elif typed & ~(1 << INT4 | 1 << INT8 | 1 << FLOAT | 1 << NUMERIC):
        raise TypeError("the list mixes values of different types; to send it as JSON, wrap it in pqpool.Json")
    elif typed & 1 << FLOAT:
        kind = NUMERIC if seen & (1 << NUMERIC | 1 << LONG_INTEGER) else FLOAT
    else:
        kind = NUMERIC if typed & 1 << NUMERIC else INT8
    if seen & 1 << UNTYPED and kind == BYTES:
        raise TypeError("the list mixes str and bytes")
    # Any type but the one that the SQL wants could alter a str, as an integer does "007".
    return UNTYPED if seen & 1 << UNTYPED else kind


cdef int check_json(value, int depth) except -1:
    if isinstance(value, str):
        if "\0" in <str>value:
            raise ValueError("text cannot hold a NUL character")
    elif isinstance(value, (dict, list, tuple)):
        if depth == MAX_JSON_DEPTH:
            raise ValueError(f"JSON may be nested at most {<int>MAX_JSON_DEPTH} deep")
        for item in value:
            check_json(item, depth + 1)
        if isinstance(value, dict):
            for item in value.values():
                check_json(item, depth + 1)
    return 0


cdef int put_number(Buffer* out, int64_t value, int width=1) except -1:
    cdef char[20] digits
    cdef int start = 20
    cdef uint64_t rest = -<uint64_t>value if value < 0 else value
    if value < 0:
        put_byte(out, c"-")
    while rest or 20 - start < width:
        start -= 1
        digits[start] = c"0" + rest % 10
        rest //= 10
    return put(out, digits + start, 20 - start)


cdef inline int put_field(Buffer* out, char separator, int64_t value, int width) except -1:
    put_byte(out, separator)
    return put_number(out, value, width)


cdef int put_moment(Buffer* out, value, int kind) except -1:
    cdef int sign = infinity_sign(value)
    if sign:
        return put(out, "-infinity", 9) if sign < 0 else put(out, "infinity", 8)
    cdef int64_t micros = date_days(value) * DAY if kind == DATE else datetime_micros(value, kind == AWARE)
    cdef int64_t days = floor_days(micros)
    cdef Civil civil = civil_date(days)
    micros -= days * DAY
    put_number(out, civil.year or 1, 4)
    put_field(out, c"-", civil.month, 2)
    put_field(out, c"-", civil.day, 2)
    if kind != DATE:
        put_field(out, c" ", micros // SECOND // 3600, 2)
        put_field(out, c":", micros // SECOND // 60 % 60, 2)
        put_field(out, c":", micros // SECOND % 60, 2)
        put_field(out, c".", micros % SECOND, 6)
    if kind == AWARE:
        put_field(out, c"+", 0, 2)
    return 0 if civil.year else put(out, " BC", 3)


cdef int put_float(Buffer* out, double value) except -1:
    cdef char* text = PyOS_double_to_string(value, c"r", 0, 0, NULL)
    try:
        return put(out, text, strlen(text))
    finally:
        PyMem_Free(text)


cdef str interval_text(value):
    if isinstance(value, Interval):
        months, days, value = value.months, value.calendar_days, value.rest
    else:
        months, days = 0, whole_days(value)
    micros = ((value.days - days) * 86400 + value.seconds) * 1000000 + value.microseconds
    seconds, fraction = divmod(abs(micros), 1000000)
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return f"{months:+} mons {days:+} days {'-' if micros < 0 else '+'}{clock}"


cdef bytes escape_table(dict escapes):
    return bytes([escapes.get(byte, 0) for byte in range(256)])


cdef bytes IN_QUOTES = escape_table({ord('"'): ord('"'), ord("\\"): ord("\\")})


cdef object blame(error, str where):
    """The error to raise for a value that cannot be sent."""
    if isinstance(error, UnicodeError):
        return DataError(f"{where}: the text holds a lone surrogate, which UTF-8 cannot carry")
    return (ProgrammingError if isinstance(error, TypeError) else DataError)(f"{where}: {error}")


cdef class Encoder:
    def __dealloc__(self):
        PyMem_RawFree(self.out.data)
        PyMem_RawFree(self.scratch.data)

    cdef object adapt(self, value, int* kind):
        """Finds the value's kind, and returns what to write for it."""
        if value is None:
            kind[0] = NULL_KIND
            return None
        if self.codecs:
            for codec in self.codecs:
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
            kind[0] = JSON
        else:
            return adapt_rare(value, kind)
        return value

    cdef int write_str(self, str value) except -1:
        cdef Py_ssize_t size
        cdef const char* data = PyUnicode_AsUTF8AndSize(value, &size)
        if memchr(data, 0, size) != NULL:
            raise ValueError("text cannot hold a NUL character")
        self.ascii &= PyUnicode_IS_ASCII(value)
        return put(&self.out, data, size)

    cdef int write_text(self, value, int kind) except -1:
        cdef int lower_kind, upper_kind
        if kind == UNTYPED:
            return self.write_str(<str>value)
        if kind == INT4 or kind == INT8:
            return put_number(&self.out, value)
        if kind == BOOL:
            return put(&self.out, "true", 4) if value else put(&self.out, "false", 5)
        if kind == FLOAT:
            return put_float(&self.out, value)
        if kind == DATE or kind == NAIVE or kind == AWARE:
            return put_moment(&self.out, value, kind)
        if kind == ARRAY:
            return self.write_array(value)
        if kind == RANGE and value.bounds != "empty":
            self.write_str(value.bounds[0])
            lower, upper = self.adapt(value.lower, &lower_kind), self.adapt(value.upper, &upper_kind)
            self.write_quoted(lower, lower_kind)
            put_byte(&self.out, c",")
            self.write_quoted(upper, upper_kind)
            return self.write_str(value.bounds[1])
        if kind == JSON:
            check_json(value, 0)
        return self.write_str(
            "empty" if kind == RANGE else
            dump_json(value) if kind == JSON else
            "\\x" + value.hex() if kind == BYTES else
            interval_text(value) if kind == INTERVAL else
            str(Decimal(value)) if kind == NUMERIC else
            time.isoformat(value) if kind == TIME or kind == TIMETZ else
            UUID.__str__(value) if kind == UUID_KIND else
            str(value)
        )

    cdef int write_quoted(self, value, int kind) except -1:
        """An element of an array or range; nothing for None."""
        cdef Py_ssize_t start = self.out.size + 1
        if kind == ARRAY:
            raise ValueError("the nested lists of an array must all have the same shape")
        if kind != NULL_KIND:
            self.depth += 1
            if self.depth > 2:
                raise ValueError("a range cannot hold ranges")
            put_byte(&self.out, c'"')
            self.write_text(value, kind)
            self.escape(start, IN_QUOTES)
            put_byte(&self.out, c'"')
            self.depth -= 1
        return 0

    cdef int write_binary(self, value, int kind) except -1:
        cdef double real
        cdef uint64_t bits
        cdef int sign
        if kind == INT4 or kind == INT8:
            return put_big_endian(&self.out, <int64_t>value, 4 if kind == INT4 else 8)
        if kind == BOOL:
            return put_byte(&self.out, value is True)
        if kind == FLOAT:
            real = value
            memcpy(&bits, &real, 8)
            return put_big_endian(&self.out, bits, 8)
        if kind == BYTES:
            return put(&self.out, PyBytes_AS_STRING(value), len(<bytes>value))
        if kind == UUID_KIND:
            return long_to_16_bytes(int(value.int), <unsigned char*>extend(&self.out, 16))
        sign = infinity_sign(value)
        if kind == DATE:
            bits = date_days(value) if sign == 0 else INT32_MAX if sign > 0 else INT32_MIN
            return put_big_endian(&self.out, bits, 4)
        bits = datetime_micros(value, kind == AWARE) if sign == 0 else INT64_MAX if sign > 0 else INT64_MIN
        return put_big_endian(&self.out, bits, 8)

    cdef int write_array(self, value) except -1:
        """Returns the kind of the elements."""
        cdef list shape = [len(value)]
        cdef int kind = ARRAY
        first = value
        while shape[-1]:
            first = self.adapt(first[0], &kind)
            if kind != ARRAY:
                break
            if len(shape) == MAX_DIMENSIONS:
                raise ValueError(f"an array may be nested at most {<int>MAX_DIMENSIONS} deep")
            if not first:
                raise ValueError("an array cannot hold empty lists")
            shape.append(len(first))
        return element_kind(self.write_dimension(value, shape, 0))

    cdef int write_dimension(self, value, list shape, int level) except -1:
        """Returns a bit for each kind among the elements."""
        cdef int kind, seen = 0
        cdef bint first = True
        if not isinstance(value, (list, tuple)) or len(value) != shape[level]:
            raise ValueError("the nested lists of an array must all have the same shape")
        put_byte(&self.out, c"{")
        for item in value:
            if not first:
                put_byte(&self.out, c",")
            first = False
            if level + 1 < len(shape):
                seen |= self.write_dimension(item, shape, level + 1)
                continue
            item = self.adapt(item, &kind)
            self.write_quoted(item, kind)
            seen |= 1 << kind
            if kind == NULL_KIND:
                put(&self.out, "NULL", 4)
            elif kind == INT8 and not -(1LL << 53) <= <int64_t>item <= 1LL << 53:
                seen |= 1 << LONG_INTEGER
        put_byte(&self.out, c"}")
        return seen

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


cdef object adapt_rare(value, int* kind):
    if isinstance(value, Json):
        kind[0] = JSON
        return value.value
    if isinstance(value, (bytearray, memoryview)):
        kind[0] = BYTES
        return bytes(value)
    if isinstance(value, (date, time, timedelta)) and type(value) not in (time, timedelta, Interval):
        value = plain_time_value(value)
    if value is None:
        kind[0] = NULL_KIND
    elif isinstance(value, str):
        kind[0] = UNTYPED
        return str.__str__(value)
    elif isinstance(value, int):
        kind[0] = integer_kind(value)
    elif dt.PyDateTime_Check(value):
        kind[0] = datetime_kind(value)
    elif dt.PyTime_Check(value):
        if value.tzinfo is not None and value.utcoffset() is None:
            raise ValueError("a time's zone must have a fixed offset")
        kind[0] = TIME if value.tzinfo is None else TIMETZ
    else:
        for classes, found in RARE_KINDS:
            if isinstance(value, classes):
                kind[0] = found
                return value
        raise TypeError(f"a {type(value).__qualname__} cannot be sent; convert it, or add a codec for it")
    return value


cdef object plain_time_value(value):
    """The standard value that an instance of a subclass stands for. Its inherited fields may be mere placeholders."""
    if value != value:  # pandas.NaT
        return None
    if isinstance(value, Interval):
        return value
    if isinstance(value, timedelta):
        plain = dt.timedelta_new(
            dt.timedelta_days(value), dt.timedelta_seconds(value), dt.timedelta_microseconds(value)
        )
    elif isinstance(value, time):
        plain = time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold)
    elif isinstance(value, datetime):
        clock = value.hour, value.minute, value.second, value.microsecond
        plain = datetime(value.year, value.month, value.day, *clock, value.tzinfo, fold=value.fold)
    else:
        plain = date(value.year, value.month, value.day)
    if value != plain or (isinstance(plain, (datetime, time)) and value.utcoffset() != plain.utcoffset()):
        raise ValueError(
            f"this {type(value).__qualname__} holds more than a {type(plain).__name__} can, such as nanoseconds;"
            " round it to microseconds, or send it as a str"
        )
    return plain


cdef list RARE_KINDS = [
    (date, <int>DATE),
    (timedelta, <int>INTERVAL),
    (Range, <int>RANGE),
    (float, <int>FLOAT),
    (Decimal, <int>NUMERIC),
    (UUID, <int>UUID_KIND),
    ((ipaddress.IPv4Address, ipaddress.IPv6Address), <int>INET),
    ((ipaddress.IPv4Network, ipaddress.IPv6Network), <int>CIDR),
]
