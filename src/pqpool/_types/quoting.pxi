# The elements of arrays and ranges, in text.


cdef bytes escape_table(dict escapes):
    return bytes([escapes.get(byte, 0) for byte in range(256)])


cdef bytes IN_QUOTES = escape_table({ord('"'): ord('"'), ord("\\"): ord("\\")})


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


cdef int put_quoted(Encoder encoder, value, int kind) except -1:
    """An element of an array or range; nothing for None."""
    cdef Py_ssize_t start = encoder.out.size + 1
    if kind == ARRAY:
        raise ValueError("the nested lists of an array must all have the same shape")
    if kind != NULL_KIND:
        encoder.depth += 1
        if encoder.depth > 2:
            raise ValueError("a range cannot hold ranges")
        put_byte(&encoder.out, c'"')
        encoder.write_text(value, kind)
        encoder.escape(start, IN_QUOTES)
        put_byte(&encoder.out, c'"')
        encoder.depth -= 1
    return 0
