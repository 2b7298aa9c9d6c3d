# A cursor over untrusted bytes. Every read is checked against the end.

cdef struct Reader:
    const char* at
    const char* end


cdef int malformed() except -1:
    raise ValueError("it is malformed")


cdef inline bint at_digit(Reader* reader) noexcept:
    return reader.at < reader.end and c"0" <= reader.at[0] <= c"9"


cdef inline bint skip(Reader* reader, const char* text) noexcept:
    """Moves past `text` if it comes next."""
    cdef Py_ssize_t size = strlen(text)
    if reader.end - reader.at < size or memcmp(reader.at, text, size) != 0:
        return False
    reader.at += size
    return True


cdef inline int expect_end(Reader* reader) except -1:
    return malformed() if reader.at != reader.end else 0


cdef inline const char* take(Reader* reader, Py_ssize_t count) except NULL:
    if count < 0 or reader.end - reader.at < count:
        malformed()
    reader.at += count
    return reader.at - count


cdef inline uint64_t big_endian(const char* data, int width) noexcept:
    cdef uint64_t value = 0
    cdef int i
    for i in range(width):
        value = value << 8 | <unsigned char>data[i]
    return value


cdef inline int32_t take_int32(Reader* reader) except? -1:
    return <int32_t>big_endian(take(reader, 4), 4)


cdef inline uint64_t whole(const char* data, Py_ssize_t size, int width) except? 1:
    """The number that fills a fixed-width binary value."""
    if size != width:
        malformed()
    return big_endian(data, width)


cdef inline int hex_digit(char digit) except -1:
    if c"0" <= digit <= c"9":
        return digit - c"0"
    if c"a" <= digit <= c"f":
        return digit - c"a" + 10
    return malformed()
