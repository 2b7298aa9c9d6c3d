# The kinds of the less common values: subclasses, look-alikes, and other libraries' own.

cdef tuple COLLECTIONS = (set, frozenset, range, KeysView, ValuesView, ItemsView)


cdef bint is_record(value) except -1:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


cdef bint is_numpy(value) except -1:
    return type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist")


cdef bint is_pandas_na(value) except -1:
    return type(value).__name__ == "NAType" and type(value).__module__.partition(".")[0] == "pandas"


cdef object from_numpy(value):
    """The Python value of a scalar, or the list of an array."""
    if value.dtype.kind in "Mm" and not value.dtype.name.endswith("[D]"):  # with nanoseconds it would give integers
        exact = value.astype("datetime64[us]" if value.dtype.kind == "M" else "timedelta64[us]")
        if ((exact != value) & (value == value)).any():
            raise ValueError("it has a part finer than microseconds; round it, or send it as a str")
        value = exact
    plain = value.tolist()
    if is_numpy(plain) or (value.dtype.kind in "Mm" and isinstance(plain, int)):
        raise ValueError(f"Python has no value that is equal to this {value.dtype}")
    return plain


cdef object adapt_rare(Encoder encoder, value, int* kind):
    if isinstance(value, Json):
        kind[0] = JSON
        return value.value
    if is_numpy(value):
        return encoder.adapt(from_numpy(value), kind)
    if isinstance(value, (bytearray, memoryview)):
        kind[0] = BYTES
        return bytes(value)
    if isinstance(value, (date, time, timedelta)) and type(value) not in (time, timedelta, Interval):
        value = plain_time_value(value)
    if value is None or is_pandas_na(value):
        kind[0] = NULL_KIND
        return None
    if isinstance(value, str):
        kind[0] = UNTYPED
        return str.__str__(value)
    elif isinstance(value, int):
        kind[0] = integer_kind(value)
    elif dt.PyDateTime_Check(value):
        kind[0] = datetime_kind(value)
    elif dt.PyTime_Check(value):
        if value.tzinfo is not None and value.utcoffset() is None:
            raise ValueError("a time's zone must have a fixed offset")
        kind[0] = TIME if value.tzinfo is None else TIMETZ
    else:
        for classes, found in RARE_KINDS:
            if isinstance(value, classes):
                kind[0] = found
                return value
        if isinstance(value, Mapping):
            kind[0] = MAPPING
            return dict(value)
        if isinstance(value, COLLECTIONS):
            kind[0] = ARRAY
            return list(value)
        if is_record(value):
            kind[0] = RECORD
            return value
        raise TypeError(f"a {type(value).__qualname__} cannot be sent; convert it, or add a codec for it")
    return value


cdef list RARE_KINDS = [
    (date, <int>DATE),
    (timedelta, <int>INTERVAL),
    (Range, <int>RANGE),
    (float, <int>FLOAT),
    (Decimal, <int>NUMERIC),
    (UUID, <int>UUID_KIND),
    ((ipaddress.IPv4Address, ipaddress.IPv6Address), <int>INET),
    ((ipaddress.IPv4Network, ipaddress.IPv6Network), <int>CIDR),
]
