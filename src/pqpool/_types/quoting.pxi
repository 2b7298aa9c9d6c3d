# The elements of arrays, ranges and records, in text.


cdef enum:
    MAX_NESTING = 8  # each level doubles the backslashes within it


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


cdef object read_element(Type element, Reader* reader, char delimiter, char closing, char other_closing):
    cdef const char* start = reader.at
    if not skip(reader, '"'):
        while reader.at < reader.end and reader.at[0] not in (delimiter, closing, other_closing):
            reader.at += 1
        return element.text(element, start, reader.at - start)
    cdef Py_ssize_t length = unquote(reader, NULL)
    if length == reader.at - start - 2:
        return element.text(element, start + 1, length)
    plain = PyBytes_FromStringAndSize(NULL, length)
    reader.at = start + 1
    unquote(reader, PyBytes_AS_STRING(plain))
    return element.text(element, PyBytes_AS_STRING(plain), length)


cdef object read_bound(Type element, Reader* reader, char other_closing):
    """A range's bound or a record's field, which is None where nothing is written."""
    if reader.at < reader.end and reader.at[0] in (c",", c")", other_closing):
        return None
    return read_element(element, reader, c",", c")", other_closing)


cdef int put_quoted(Encoder encoder, value, int kind, Type target) except -1:
    """Writes an element of a container in double quotes. For None it writes nothing."""
    cdef Py_ssize_t start = encoder.out.size + 1
    if kind == NULL_KIND:
        return 0
    encoder.depth += 1
    if encoder.depth > MAX_NESTING:
        raise ValueError(f"containers may be nested at most {<int>MAX_NESTING} deep")
    put_byte(&encoder.out, c'"')
    if target is None:
        encoder.write_text(value, kind)
    else:
        encoder.write_for(value, kind, target)
    encoder.escape(start, IN_QUOTES)
    encoder.depth -= 1
    return put_byte(&encoder.out, c'"')
