# Arrays, of any element type.


cdef enum:
    MAX_DIMENSIONS = 6  # the server's own limit


cdef list read_text_dimension(Type element, Reader* reader, int level):
    cdef list items = []
    if level == MAX_DIMENSIONS or not skip(reader, "{"):
        malformed()
    while not skip(reader, "}"):
        if items and take(reader, 1)[0] != element.delimiter:
            malformed()
        if reader.at < reader.end and reader.at[0] == c"{":
            items.append(read_text_dimension(element, reader, level + 1))
        elif skip(reader, "NULL,") or skip(reader, "NULL}") or (element.delimiter == c";" and skip(reader, "NULL;")):
            reader.at -= 1
            items.append(None)
        else:
            items.append(read_element(element, reader, element.delimiter, c"}", c"}"))
    return items


cdef object text_array(Type self, const char* data, Py_ssize_t size):
    # A list has no lower bound, so a prefix such as [0:2]= is dropped.
    cdef Reader reader = Reader(<const char*>memchr(data, c"{", size), data + size)
    if reader.at == NULL:
        malformed()
    items = read_text_dimension(self.element, &reader, 0)
    expect_end(&reader)
    return items


cdef list read_binary_dimension(Type element, Reader* reader, int32_t* lengths, int remaining):
    cdef list items = []
    cdef int32_t size
    for _ in range(lengths[0]):
        if remaining > 1:
            items.append(read_binary_dimension(element, reader, lengths + 1, remaining - 1))
        else:
            size = take_int32(reader)
            items.append(None if size == -1 else element.binary(element, take(reader, size), size))
    return items


cdef object binary_array(Type self, const char* data, Py_ssize_t size):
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
    """The element kind of an array whose values have the kinds in the bit set `seen`. It alters none of the values."""
    cdef int kind, typed = seen & ((1 << LONG_INTEGER) - 1) & ~(1 << NULL_KIND | 1 << UNTYPED)
    if typed & (1 << MAPPING | 1 << RECORD):
        typed = typed & ~(1 << MAPPING | 1 << RECORD) | 1 << JSON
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
    # With a str among them the array stays untyped. Any type that we chose could alter a str, as integer does "007".
    return UNTYPED if seen & 1 << UNTYPED else kind


cdef unsigned int array_type(int seen, Type target) except 0:
    """The OID to send an array as: its target, if that reads the `seen` kinds unaltered; else the array's own type."""
    cdef int kind = element_kind(seen)
    if target is None:
        return ARRAY_OIDS[kind]
    cdef Type element = target.element
    if kind == INT4 or kind == INT8:
        suited = suits(kind, element) and not (element.base == INT2_OID and seen & 1 << PAST_INT2)
        suited = suited and not (element.base == INT4_OID and kind == INT8)
    elif kind == FLOAT:
        suited = element.family == REAL and not (element.base == FLOAT4_OID and seen & 1 << PAST_FLOAT4)
    else:
        suited = kind in (UNTYPED, RANGE, NULL_KIND) or element.base == OIDS[kind]
    return target.oid if suited else ARRAY_OIDS[kind]


cdef inline bint is_structured(Type element) noexcept:
    """Whether a value must be encoded for this element type, because its Python class does not tell the form."""
    return element.family in (JSON_TYPE, ARRAY_TYPE, MULTIRANGE, COMPOSITE, HSTORE)


cdef inline bint is_dimension(value, int kind, Type element) noexcept:
    if kind != ARRAY or element is None:
        return kind == ARRAY
    if element.family == COMPOSITE:
        return not isinstance(value, tuple)
    return element.family != ARRAY_TYPE and element.family != MULTIRANGE


cdef int put_array(Encoder encoder, value, Type element, char delimiter) except -1:
    """Writes an array as text, and returns a bit for each kind in it. `element` may be None if it is not known."""
    cdef list shape = [len(value)]
    cdef int kind = ARRAY
    first = value
    while shape[-1]:
        first = encoder.adapt(first[0], &kind)
        if not is_dimension(first, kind, element):
            break
        if len(shape) == MAX_DIMENSIONS:
            raise ValueError(f"an array may be nested at most {<int>MAX_DIMENSIONS} deep")
        if not first:
            raise ValueError("an array cannot hold empty lists")
        shape.append(len(first))
    return put_dimension(encoder, value, element, delimiter, shape, 0)


cdef int put_dimension(Encoder encoder, value, Type element, char delimiter, list shape, int level) except -1:
    cdef int kind, seen = 0
    cdef bint is_last = level + 1 == len(shape)
    cdef Py_ssize_t start = encoder.out.size + 1
    put_byte(&encoder.out, c"{")
    for item in value:
        if encoder.out.size > start:
            put_byte(&encoder.out, delimiter)
        item = encoder.adapt(item, &kind)
        if is_dimension(item, kind, element) == is_last or (not is_last and len(item) != shape[level + 1]):
            raise ValueError("the nested lists of an array must all have the same shape")
        if not is_last:
            seen |= put_dimension(encoder, item, element, delimiter, shape, level + 1)
            continue
        put_quoted(encoder, item, kind, element)
        seen |= 1 << kind
        if kind == NULL_KIND:
            put(&encoder.out, "NULL", 4)
        elif kind == INT4 or kind == INT8:
            seen |= (not -32768 <= <int64_t>item <= 32767) << PAST_INT2
            seen |= (not -(1LL << 53) <= <int64_t>item <= 1LL << 53) << LONG_INTEGER
        elif kind == FLOAT:
            seen |= (not fits_float4(item)) << PAST_FLOAT4 | is_nan(item, kind) << NOT_A_NUMBER
    put_byte(&encoder.out, c"}")
    return seen


cdef bint put_binary_array(Encoder encoder, value, Type target) except -1:
    """Writes a flat list in binary if every value is exactly of the target's element type. Else it returns False."""
    cdef Buffer* out = &encoder.out
    cdef unsigned int oid = target.element.oid
    cdef Py_ssize_t at, start = out.size, count = 0
    cdef int64_t number
    cdef int overflow
    if oid not in (UUID_OID, FLOAT8_OID, TEXT_OID, VARCHAR_OID, INT8_OID, INT4_OID):
        return False
    if not value or target.oid != target.base:
        return False
    extend(out, 20)
    for item in value:
        at = out.size
        extend(out, 4)
        if oid == UUID_OID and type(item) is UUID:
            put_binary_uuid(out, item)
        elif oid == FLOAT8_OID and type(item) is float:
            put_binary_float(out, item)
        elif (oid == TEXT_OID or oid == VARCHAR_OID) and type(item) is str:
            put_str(encoder, <str>item)
        elif (oid == INT8_OID or oid == INT4_OID) and type(item) is int:
            number = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow or (oid == INT4_OID and not INT32_MIN <= number <= INT32_MAX):
                break
            put_big_endian(out, number, 4 if oid == INT4_OID else 8)
        elif item is not None:
            break
        store_big_endian(out.data + at, -1 if item is None else out.size - at - 4, 4)
        count += 1
    else:
        # The header: one dimension, the NULL flag (which the server works out itself), the element type, the length,
        # and a lower bound of 1.
        for at, number in enumerate((1, 0, oid, count, 1)):
            store_big_endian(out.data + start + 4 * at, number, 4)
        return True
    out.size = start
    return False
