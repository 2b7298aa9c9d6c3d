# Ranges, of any element type.


cdef object read_bound(Decoder element, Reader* reader):
    if reader.at < reader.end and reader.at[0] in b",)]":
        return None
    return read_element(element, reader, c")", c"]")


cdef object text_range(Decoder self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    if skip(&reader, "empty"):
        return Range(bounds="empty")
    opening = chr(<unsigned char>take(&reader, 1)[0])
    lower = read_bound(self.element, &reader)
    if not skip(&reader, ","):
        malformed()
    upper = read_bound(self.element, &reader)
    closing = chr(<unsigned char>take(&reader, 1)[0])
    expect_end(&reader)
    return Range(lower, upper, opening + closing)


cdef int put_range(Encoder encoder, value) except -1:
    cdef int lower_kind, upper_kind
    if value.bounds == "empty":
        return put_str(encoder, "empty")
    lower, upper = encoder.adapt(value.lower, &lower_kind), encoder.adapt(value.upper, &upper_kind)
    put_str(encoder, value.bounds[0])
    put_quoted(encoder, lower, lower_kind)
    put_byte(&encoder.out, c",")
    put_quoted(encoder, upper, upper_kind)
    return put_str(encoder, value.bounds[1])
