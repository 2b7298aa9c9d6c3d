# JSON.

cdef int MAX_JSON_DEPTH = 256
cdef object DECODER = json.JSONDecoder()
cdef object scan_json = DECODER.scan_once


def parse_json(str text):
    """Parses JSON with the C scanner. The slower `decode` is needed only for surrounding blanks, and for errors."""
    try:
        value, end = scan_json(text, 0)
        if end == len(text):
            return value
    except StopIteration:
        pass
    return DECODER.decode(text)


def _as_json(value):
    """What the default `json_dumps` writes for a value that JSON has no form for."""
    if isinstance(value, (date, time)):
        value = plain_time_value(value)
        return value and value.isoformat()
    if isinstance(value, (UUID, Decimal)):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Json):
        return value.value
    if is_pandas_na(value):
        return None
    if is_numpy(value):
        return from_numpy(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, COLLECTIONS):
        return list(value)
    if is_record(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a {type(value).__qualname__} cannot be written as JSON; convert it, or pass json_dumps")


cdef object dump_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json
).encode


cdef object binary_jsonb(Type self, const char* data, Py_ssize_t size):
    if size < 1 or data[0] != 1:
        malformed()
    return text_by_function(self, data + 1, size - 1)


cdef int check_json(value, int depth) except -1:
    if isinstance(value, str):
        if "\0" in <str>value:
            raise ValueError(NO_NUL)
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
    if encoder.conversions.dump_json is None:
        check_json(value, 0)
        return put_str(encoder, dump_json(value))
    text = encoder.conversions.dump_json(value)
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"json_dumps gave {type(text).__name__}, not str or bytes")
    return put_str(encoder, text.decode() if isinstance(text, bytes) else str.__str__(text))
