# JSON.

cdef int MAX_JSON_DEPTH = 256
cdef object parse_json = json.JSONDecoder().decode
cdef object dump_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


cdef object binary_jsonb(Decoder self, const char* data, Py_ssize_t size):
    if size < 1 or data[0] != 1:
        malformed()
    return text_by_function(self, data + 1, size - 1)


cdef int check_json(value, int depth) except -1:
    if isinstance(value, str):
        if "\0" in <str>value:
            raise ValueError("text cannot hold a NUL character")
    elif isinstance(value, (dict, list, tuple)):
        if depth == MAX_JSON_DEPTH:
            raise ValueError(f"JSON may be nested at most {MAX_JSON_DEPTH} deep")
        for item in value:
            check_json(item, depth + 1)
        if isinstance(value, dict):
            for item in value.values():
                check_json(item, depth + 1)
    return 0


cdef int put_json(Encoder encoder, value) except -1:
    check_json(value, 0)
    return put_str(encoder, dump_json(value))
