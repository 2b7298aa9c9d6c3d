# Ranges and multiranges, of any element type.

cdef object read_range(Type bound, Reader* reader):
    opening = chr(<unsigned char>take(reader, 1)[0])
    lower = read_bound(bound, reader, c"]")
    if not skip(reader, ","):
        malformed()
    upper = read_bound(bound, reader, c"]")
    return Range(lower, upper, opening + chr(<unsigned char>take(reader, 1)[0]))


cdef object text_range(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    value = Range(bounds="empty") if skip(&reader, "empty") else read_range(self.element, &reader)
    expect_end(&reader)
    return value


cdef object text_multirange(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef list ranges = []
    if not skip(&reader, "{"):
        malformed()
    while not skip(&reader, "}"):
        if ranges and not skip(&reader, ","):
            malformed()
        ranges.append(read_range(self.element.element or UNKNOWN, &reader))
    expect_end(&reader)
    return ranges


cdef int put_range(Encoder encoder, value) except -1:
    cdef int kind
    if value.bounds == "empty":
        return put_str(encoder, "empty")
    for before, bound in ((value.bounds[0], value.lower), (",", value.upper)):
        put_str(encoder, before)
        bound = encoder.adapt(bound, &kind)
        if kind == RANGE or kind == ARRAY:
            raise ValueError("a range cannot hold ranges or lists")
        put_quoted(encoder, bound, kind, None)
    return put_str(encoder, value.bounds[1])


cdef int put_multirange(Encoder encoder, value) except -1:
    put_byte(&encoder.out, c"{")
    for position, item in enumerate(value):
        if not isinstance(item, Range):
            raise TypeError(f"a multirange holds pqpool.Range, not {type(item).__name__}")
        if position:
            put_byte(&encoder.out, c",")
        put_range(encoder, item)
    return put_byte(&encoder.out, c"}")
