# Arrays, of any element type.


cdef enum:
    MAX_DIMENSIONS = 6  # the server's own limit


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


cdef int put_array(Encoder encoder, value) except -1:
    """Returns the kind of the elements."""
    cdef list shape = [len(value)]
    cdef int kind = ARRAY
    first = value
    while shape[-1]:
        first = encoder.adapt(first[0], &kind)
        if kind != ARRAY:
            break
        if len(shape) == MAX_DIMENSIONS:
            raise ValueError(f"an array may be nested at most {<int>MAX_DIMENSIONS} deep")
        if not first:
            raise ValueError("an array cannot hold empty lists")
        shape.append(len(first))
    return element_kind(put_dimension(encoder, value, shape, 0))


cdef int put_dimension(Encoder encoder, value, list shape, int level) except -1:
    """Returns a bit for each kind among the elements."""
    cdef int kind, seen = 0
    cdef bint first = True
    if not isinstance(value, (list, tuple)) or len(value) != shape[level]:
        raise ValueError("the nested lists of an array must all have the same shape")
    put_byte(&encoder.out, c"{")
    for item in value:
        if not first:
            put_byte(&encoder.out, c",")
        first = False
        if level + 1 < len(shape):
            seen |= put_dimension(encoder, item, shape, level + 1)
            continue
        item = encoder.adapt(item, &kind)
        put_quoted(encoder, item, kind)
        seen |= 1 << kind
        if kind == NULL_KIND:
            put(&encoder.out, "NULL", 4)
        elif kind == INT8 and not -(1LL << 53) <= <int64_t>item <= 1LL << 53:
            seen |= 1 << LONG_INTEGER
    put_byte(&encoder.out, c"}")
    return seen
