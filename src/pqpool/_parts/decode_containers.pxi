# Arrays and ranges, of any element type.

cdef Py_ssize_t unquote(Reader* reader, char* to) except -1:
    """Reads up to the closing quote, into `to` unless that is NULL. Ranges double a quote; arrays escape it."""
    cdef Py_ssize_t length = 0
    cdef char byte
    while True:
        byte = take(reader, 1)[0]
        if byte == c"\\":
            byte = take(reader, 1)[0]
        elif byte == c'"' and not skip(reader, '"'):
            return length
        if to != NULL:
            to[length] = byte
        length += 1


cdef object read_element(Decoder element, Reader* reader, char closing, char other_closing):
    cdef const char* start = reader.at
    if not skip(reader, '"'):
        while reader.at < reader.end and reader.at[0] not in (c",", closing, other_closing):
            reader.at += 1
        return element.text(element, start, reader.at - start)
    cdef Py_ssize_t length = unquote(reader, NULL)
    if length == reader.at - start - 2:
        return element.text(element, start + 1, length)
    plain = PyBytes_FromStringAndSize(NULL, length)
    reader.at = start + 1
    unquote(reader, PyBytes_AS_STRING(plain))
    return element.text(element, PyBytes_AS_STRING(plain), length)


cdef list read_text_dimension(Decoder element, Reader* reader, int level):
    cdef list items = []
    if level == MAX_DIMENSIONS or not skip(reader, "{"):
        malformed()
    while not skip(reader, "}"):
        if items and not skip(reader, ","):
            malformed()
        if reader.at < reader.end and reader.at[0] == c"{":
            items.append(read_text_dimension(element, reader, level + 1))
        elif skip(reader, "NULL,") or skip(reader, "NULL}"):
            reader.at -= 1
            items.append(None)
        else:
            items.append(read_element(element, reader, c"}", c"}"))
    return items


cdef object text_array(Decoder self, const char* data, Py_ssize_t size):
    # A list has no lower bound, so a prefix such as [0:2]= is dropped.
    cdef Reader reader = Reader(<const char*>memchr(data, c"{", size), data + size)
    if reader.at == NULL:
        malformed()
    items = read_text_dimension(self.element, &reader, 0)
    expect_end(&reader)
    return items


cdef list read_binary_dimension(Decoder element, Reader* reader, int32_t* lengths, int remaining):
    cdef list items = []
    cdef int32_t size
    for _ in range(lengths[0]):
        if remaining > 1:
            items.append(read_binary_dimension(element, reader, lengths + 1, remaining - 1))
        else:
            size = take_int32(reader)
            items.append(None if size == -1 else element.binary(element, take(reader, size), size))
    return items


cdef object binary_array(Decoder self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef int32_t[MAX_DIMENSIONS] lengths
    cdef int i, dimensions = take_int32(&reader)
    take(&reader, 8)  # whether there are NULLs, and the element type
    if not 0 <= dimensions <= MAX_DIMENSIONS:
        malformed()
    for i in range(dimensions):
        lengths[i] = take_int32(&reader)
        take(&reader, 4)  # the lower bound
        if lengths[i] < 1:
            malformed()
    items = read_binary_dimension(self.element, &reader, lengths, dimensions) if dimensions else []
    expect_end(&reader)
    return items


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
