# Booleans, numbers, strings, bytes, UUIDs, JSON and addresses, from their text and binary forms.

cdef object UUID_INT = _UUID.int
cdef object UUID_IS_SAFE = _UUID.is_safe
cdef object SAFETY_UNKNOWN = SafeUUID.unknown
cdef object parse_json = json.JSONDecoder().decode


cdef object any_str(Decoder self, const char* data, Py_ssize_t size):
    return PyUnicode_DecodeUTF8(data, size, NULL)


cdef object any_void(Decoder self, const char* data, Py_ssize_t size):
    return None


cdef object text_by_function(Decoder self, const char* data, Py_ssize_t size):
    return self.function(PyUnicode_DecodeUTF8(data, size, NULL))


cdef object binary_jsonb(Decoder self, const char* data, Py_ssize_t size):
    if size < 1 or data[0] != 1:
        malformed()
    return text_by_function(self, data + 1, size - 1)


def _parse_inet(text):
    return ipaddress.ip_interface(text) if "/" in text else ipaddress.ip_address(text)


cdef object text_bool(Decoder self, const char* data, Py_ssize_t size):
    return whole(data, size, 1) == c"t"


cdef object binary_bool(Decoder self, const char* data, Py_ssize_t size):
    return whole(data, size, 1) != 0


cdef object text_int(Decoder self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef bint negative = skip(&reader, "-")
    cdef uint64_t value = 0
    if not 0 < reader.end - reader.at <= 19:
        malformed()
    while at_digit(&reader):
        value = value * 10 + (reader.at[0] - c"0")
        reader.at += 1
    expect_end(&reader)
    return <int64_t>(-value if negative else value)


cdef object binary_int2(Decoder self, const char* data, Py_ssize_t size):
    return <int16_t>whole(data, size, 2)


cdef object binary_int4(Decoder self, const char* data, Py_ssize_t size):
    return <int32_t>whole(data, size, 4)


cdef object binary_int8(Decoder self, const char* data, Py_ssize_t size):
    return <int64_t>whole(data, size, 8)


cdef object binary_oid(Decoder self, const char* data, Py_ssize_t size):
    return whole(data, size, 4)


cdef object text_float(Decoder self, const char* data, Py_ssize_t size):
    cdef char[40] ended
    if size >= <Py_ssize_t>sizeof(ended):
        malformed()
    memcpy(ended, data, size)
    ended[size] = 0
    return PyOS_string_to_double(ended, NULL, NULL)


cdef object binary_float8(Decoder self, const char* data, Py_ssize_t size):
    cdef uint64_t bits = whole(data, size, 8)
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline void four_digits(char* to, unsigned int group) noexcept:
    to[0] = c"0" + group // 1000 % 10
    to[1] = c"0" + group // 100 % 10
    to[2] = c"0" + group // 10 % 10
    to[3] = c"0" + group % 10


cdef object binary_numeric(Decoder self, const char* data, Py_ssize_t size):
    """Writes out the base-10000 digits to the value's scale, as the text form has them."""
    if size < 8 or size != 8 + 2 * <Py_ssize_t>big_endian(data, 2):
        malformed()
    cdef int count = big_endian(data, 2), weight = <int16_t>big_endian(data + 2, 2)
    cdef int sign = big_endian(data + 4, 2), scale = big_endian(data + 6, 2)
    if sign & 0x8000:
        return Decimal("NaN" if sign == 0xC000 else "Infinity" if sign == 0xD000 else "-Infinity")

    cdef int power, highest = max(weight, 0)
    cdef Py_ssize_t length = 4 * (highest + 1) + 2 + scale
    cdef char[96] small
    cdef char* text = small
    if length + 4 > <Py_ssize_t>sizeof(small):
        large = PyBytes_FromStringAndSize(NULL, length + 4)
        text = PyBytes_AS_STRING(large)
    cdef char* to = text + 1
    text[0] = c"-" if sign else c"+"
    for power in range(highest, -((scale + 3) // 4) - 1, -1):
        four_digits(to, big_endian(data + 8 + 2 * (weight - power), 2) if 0 <= weight - power < count else 0)
        to += 4
        if power == 0:
            to[0] = c"."
            to += 1
    return Decimal(PyUnicode_DecodeUTF8(text, length, NULL))


cdef object binary_bytea(Decoder self, const char* data, Py_ssize_t size):
    return PyBytes_FromStringAndSize(data, size)


cdef object text_bytea(Decoder self, const char* data, Py_ssize_t size):
    """Reads both settings of bytea_output: the escape form doubles a backslash, so never starts like hex."""
    cdef Reader reader = Reader(data, data + size)
    cdef const char* digits
    cdef Py_ssize_t length = 0
    cdef bint is_hex = skip(&reader, "\\x")
    cdef bytes value = PyBytes_FromStringAndSize(NULL, (size - 2) // 2 if is_hex else size)
    cdef char* to = PyBytes_AS_STRING(value)
    while reader.at < reader.end:
        if is_hex:
            digits = take(&reader, 2)
            to[length] = hex_digit(digits[0]) << 4 | hex_digit(digits[1])
        elif skip(&reader, "\\\\"):
            to[length] = c"\\"
        elif skip(&reader, "\\"):
            digits = take(&reader, 3)
            to[length] = hex_digit(digits[0]) << 6 | hex_digit(digits[1]) << 3 | hex_digit(digits[2])
        else:
            to[length] = take(&reader, 1)[0]
        length += 1
    return value[:length]


cdef object binary_uuid(Decoder self, const char* data, Py_ssize_t size):
    if size != 16:
        malformed()
    number = long_from_16_bytes(<const unsigned char*>data)
    return new_with_slots(UUID, UUID_INT, number, UUID_IS_SAFE, SAFETY_UNKNOWN)


cdef object text_uuid(Decoder self, const char* data, Py_ssize_t size):
    cdef Reader reader = Reader(data, data + size)
    cdef const char* digits
    cdef char[16] raw
    cdef int i
    for i in range(16):
        skip(&reader, "-")
        digits = take(&reader, 2)
        raw[i] = hex_digit(digits[0]) << 4 | hex_digit(digits[1])
    expect_end(&reader)
    return binary_uuid(self, raw, 16)
