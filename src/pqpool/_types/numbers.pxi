# Booleans, integers, floats and decimals.


cdef object text_bool(Type self, const char* data, Py_ssize_t size):
    return whole(data, size, 1) == c"t"


cdef object binary_bool(Type self, const char* data, Py_ssize_t size):
    return whole(data, size, 1) != 0


cdef object text_int(Type self, const char* data, Py_ssize_t size):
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


cdef object binary_int2(Type self, const char* data, Py_ssize_t size):
    return <int16_t>whole(data, size, 2)


cdef object binary_int4(Type self, const char* data, Py_ssize_t size):
    return <int32_t>whole(data, size, 4)


cdef object binary_int8(Type self, const char* data, Py_ssize_t size):
    return <int64_t>whole(data, size, 8)


cdef object binary_oid(Type self, const char* data, Py_ssize_t size):
    return whole(data, size, 4)


cdef inline int integer_kind(value) except -1:
    cdef int overflow
    cdef int64_t small = PyLong_AsLongLongAndOverflow(value, &overflow)
    return NUMERIC if overflow else INT4 if INT32_MIN <= small <= INT32_MAX else INT8


cdef inline bint fits_float4(double value) noexcept:
    return value == 0 or not isfinite(value) or 1.2e-38 < fabs(value) < 3.4e38


cdef bint fits(value, int kind, Type target) except -1:
    """Whether a number that suits the type is within its range."""
    if kind == FLOAT and target.family == JSON_TYPE:
        return isfinite(<double>value)
    if kind == FLOAT:
        return target.base != FLOAT4_OID or fits_float4(value)
    if target.base == INT2_OID:
        return -32768 <= value <= 32767
    return target.base != INT4_OID or kind == INT4


cdef str assigned_number(value, int kind, Family family):
    """What the server makes of a float or a decimal that is assigned to text or to an integer."""
    number = Decimal(float.__repr__(value).removesuffix(".0")) if kind == FLOAT else Decimal(value)
    if not number.is_finite():
        return str(number)
    if abs(number.adjusted()) > 131072:
        raise ValueError("the number is outside the range of numeric")
    if family == INTEGER:
        return str(round(value)) if kind == FLOAT else format(number.to_integral_value("ROUND_HALF_UP"), "f")
    if kind == NUMERIC:
        return format(number or number.copy_abs(), "f")
    if number.adjusted() != 15:  # where the server has gone over to an exponent, and Python not yet
        return float.__repr__(value).removesuffix(".0")
    return format(number, ".16e").partition("e")[0].rstrip("0").rstrip(".") + "e+15"


cdef int put_number(Buffer* out, int64_t value, int width=1) except -1:
    cdef char[20] digits
    cdef int start = 20
    cdef uint64_t rest = -<uint64_t>value if value < 0 else value
    if value < 0:
        put_byte(out, c"-")
    while rest or 20 - start < width:
        start -= 1
        digits[start] = c"0" + rest % 10
        rest //= 10
    return put(out, digits + start, 20 - start)


cdef object text_float(Type self, const char* data, Py_ssize_t size):
    cdef char[40] ended
    if size >= <Py_ssize_t>sizeof(ended):
        malformed()
    memcpy(ended, data, size)
    ended[size] = 0
    return PyOS_string_to_double(ended, NULL, NULL)


cdef object binary_float8(Type self, const char* data, Py_ssize_t size):
    cdef uint64_t bits = whole(data, size, 8)
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef int put_float(Buffer* out, double value) except -1:
    cdef char* text = PyOS_double_to_string(value, c"r", 0, 0, NULL)
    try:
        return put(out, text, strlen(text))
    finally:
        PyMem_Free(text)


cdef inline int put_binary_float(Buffer* out, double value) except -1:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    return put_big_endian(out, bits, 8)


cdef inline void four_digits(char* to, unsigned int group) noexcept:
    to[0] = c"0" + group // 1000 % 10
    to[1] = c"0" + group // 100 % 10
    to[2] = c"0" + group // 10 % 10
    to[3] = c"0" + group % 10


cdef object binary_numeric(Type self, const char* data, Py_ssize_t size):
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
