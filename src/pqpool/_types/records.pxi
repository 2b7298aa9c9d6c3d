# Composites, anonymous records and hstore.

cdef object text_record(Type self, const char* data, Py_ssize_t size):
    """Reads a composite as a Row. A type without `fields` is an anonymous record, and gives a tuple of texts."""
    cdef Reader reader = Reader(data, data + size)
    cdef list values = []
    cdef Py_ssize_t width = -1 if self.fields is None else len(self.fields)
    if not skip(&reader, "("):
        malformed()
    while not (width <= 0 and not values and skip(&reader, ")")):
        if len(values) == width:
            raise ValueError("its type has gained fields meanwhile")
        values.append(read_bound(UNKNOWN if width < 0 else self.fields[len(values)], &reader, c")"))
        if skip(&reader, ")"):
            break
        if not skip(&reader, ","):
            malformed()
    expect_end(&reader)
    if width < 0:
        return tuple(values)
    if len(values) != width:
        raise ValueError("its type has lost fields meanwhile")
    return make_row(self.names, values)


cdef int put_record(Encoder encoder, value, int kind, Type target) except -1:
    cdef tuple names = target.names.names
    cdef int field_kind
    if kind == RECORD:
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif kind == ARRAY and set(getattr(value, "_fields", ())) == set(names) and names:
        value = value._asdict()
    if isinstance(value, dict):
        if value.keys() != set(names):
            raise ValueError(f"its type has the fields {', '.join(names)}, but it has {', '.join(map(str, value))}")
        value = [value[name] for name in names]
    if len(value) != len(names):
        raise ValueError(f"its type has {len(names)} fields, but it has {len(value)}")
    put_byte(&encoder.out, c"(")
    for position, item in enumerate(value):
        if position:
            put_byte(&encoder.out, c",")
        item = encoder.adapt(item, &field_kind)
        put_quoted(encoder, item, field_kind, target.fields[position])
    return put_byte(&encoder.out, c")")


cdef object text_hstore(Type self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef dict pairs = {}
    while reader.at < reader.end:
        if pairs and not skip(&reader, ", "):
            malformed()
        key = read_element(UNKNOWN, &reader, c",", c",", c",")
        if not skip(&reader, "=>"):
            malformed()
        pairs[key] = None if skip(&reader, "NULL") else read_element(UNKNOWN, &reader, c",", c",", c",")
    return pairs


cdef int put_hstore(Encoder encoder, value) except -1:
    for position, (key, item) in enumerate(value.items()):
        if not isinstance(key, str) or not (item is None or isinstance(item, str)):
            raise TypeError("an hstore has str keys, and values that are str or None")
        if position:
            put_byte(&encoder.out, c",")
        put_quoted(encoder, str.__str__(key), UNTYPED, None)
        put(&encoder.out, "=>", 2)
        if item is None:
            put(&encoder.out, "NULL", 4)
        else:
            put_quoted(encoder, str.__str__(item), UNTYPED, None)
    return 0
